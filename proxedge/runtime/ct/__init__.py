"""CT: each scanner's keys and geometry, its projectors, and the corrections of its raw data."""
