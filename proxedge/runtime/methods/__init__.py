"""Methods: from a problem and a prior to an estimate."""
