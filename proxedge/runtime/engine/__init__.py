"""Where a step runs: on NumPy, or traced into one graph for ONNX Runtime."""
