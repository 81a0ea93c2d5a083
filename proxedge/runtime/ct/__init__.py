"""From what a CT detector records to a sinogram with a known axis."""
