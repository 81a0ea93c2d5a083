"""What a calibration says of a result. `judging.judge` alone decides it."""
