"""numba bodies of the primitives. Start with the definition of the same name, one folder up."""
