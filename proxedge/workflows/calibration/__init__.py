"""A calibration and result files: fitting it, auditing it, and measuring with it."""
