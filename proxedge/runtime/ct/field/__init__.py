"""A body that is larger than the grid, or than the detector."""
