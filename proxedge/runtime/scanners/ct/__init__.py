"""CT: the beams, and the way from a detector's counts to a sinogram with a known axis."""
