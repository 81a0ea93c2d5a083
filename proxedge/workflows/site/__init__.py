"""From a site's archive to the scans that it is calibrated on."""
