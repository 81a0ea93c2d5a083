"""Measurement operators, one module a kind of scanner."""
