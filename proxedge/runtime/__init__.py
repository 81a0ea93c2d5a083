"""Arrays in, arrays out: operators, models, solvers and samplers on ONNX Runtime, without torch."""
