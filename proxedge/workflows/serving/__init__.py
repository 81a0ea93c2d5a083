"""The parts of `proxedge serve`."""
