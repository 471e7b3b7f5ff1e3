"""Our own kernels for AVX2 and AVX-512. They work in oneDNN's buffers, and on its threads."""
