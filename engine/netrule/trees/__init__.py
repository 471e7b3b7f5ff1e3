"""Rewrite every model of a folder tree."""
