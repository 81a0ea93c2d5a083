"""The noise of a CT's rays, and the weights that follow from it."""
