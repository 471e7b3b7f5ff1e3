"""One module per family of ops. Each registers its kinds when imported."""
