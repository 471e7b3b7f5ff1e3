"""The tables of many models, kept in a DuckDB file."""
