"""The types and shapes of an ONNX graph, by ONNX's own op types and not by kinds."""
