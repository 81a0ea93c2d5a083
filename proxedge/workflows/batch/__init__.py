"""Working through many files: finding them, going on after a fault, and sharing them out."""
