"""Scanners whose measurements are degraded images, in grey or colour."""
