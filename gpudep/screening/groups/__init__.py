"""Each group of samples against the rest, or against a reference."""
