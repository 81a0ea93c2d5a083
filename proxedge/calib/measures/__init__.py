"""Intervals for what a reader measures: the mean of a disc or an organ, and shares of organs."""
