"""numba bodies of the primitives."""
