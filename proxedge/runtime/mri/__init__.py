"""MRI: each scanner's keys, geometry and operator."""
