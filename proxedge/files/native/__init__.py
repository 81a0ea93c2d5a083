"""proxedge's own files: models, protocols, scans, results and calibrations."""
