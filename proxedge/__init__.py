"""Learned reconstruction without PyTorch, with calibrated per-pixel intervals."""

__version__ = "0.1.0"
