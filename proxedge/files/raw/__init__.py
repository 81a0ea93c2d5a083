"""Measurements as scanners and other programs store them."""
