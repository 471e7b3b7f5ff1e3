"""oneDNN, through its version 3 C API."""
