"""Put values and users' names into messages, files and SQL."""
