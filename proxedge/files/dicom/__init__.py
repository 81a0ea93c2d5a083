"""DICOM: sorting files into series, reading them, and writing derived ones."""
