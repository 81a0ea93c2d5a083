"""Helical CT: a spiral of cone-beam views, rebinned to a fan's sinogram for each slice."""
