"""Graphs as DuckDB tables."""
