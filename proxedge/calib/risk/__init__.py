"""What carries the guarantee: subjects, nested intervals, bounds on the risk, and RCPS."""
