"""The parts of `benchmark_inference.py`."""
