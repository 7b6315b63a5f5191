"""Simulated relationships, and the power of a test on them."""
