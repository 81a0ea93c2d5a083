"""Linear maps, each with an exact adjoint, a SciPy form and an ONNX form, and the `Operator`."""
