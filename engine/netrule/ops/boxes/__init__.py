"""The arithmetic that the detection ops share."""
