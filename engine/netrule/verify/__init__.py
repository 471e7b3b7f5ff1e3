"""Check that rewriting kept what a model computes."""
