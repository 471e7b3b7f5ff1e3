"""Processes, memory and the disk cache. Nothing here knows what a model is."""
