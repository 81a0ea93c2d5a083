"""The scanner `ct-image`, and the noise of reconstructed CT images."""
