"""The hot loops. Start with any module here, whose array-API code defines what a loop computes.

A function of the same name in `cpu` or `cuda` is a faster body, and `dispatch` picks one.
"""
