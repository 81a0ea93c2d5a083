"""The content of the HTML pages."""
