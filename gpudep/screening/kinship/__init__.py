"""Allowing for relatedness, by a mixed model."""
