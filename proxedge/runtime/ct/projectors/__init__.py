"""Projection and filtered back-projection, for parallel, fan and cone beams."""
