"""Where a model departs from what its format's own library demands."""
