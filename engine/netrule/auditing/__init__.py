"""Check folder trees of models, and keep what was read in a catalog."""
