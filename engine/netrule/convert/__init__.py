"""Caffe2 to standard ONNX. Converting changes the dialect; what it knows of ops is in rules."""
