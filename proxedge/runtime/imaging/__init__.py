"""Degraded images, and a user's own operator."""
