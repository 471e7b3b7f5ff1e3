"""What each kind of op computes: its shape rule and its NumPy kernel, by family."""
