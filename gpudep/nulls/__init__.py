"""Null distributions and p-values."""
