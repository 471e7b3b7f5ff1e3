"""Run the ONNX ops that have no kernel of ours on `onnx.reference`, with its faults corrected."""
