"""Allowing for relatedness.

Start with `keyword`, which follows the rules in `planning.kinship`. `mixed_model` has the method,
and `relatives` applies it to one part of a screen.
"""
