"""Corrections of a CT's raw data, and what is found from them."""
