"""CUDA bodies of the primitives."""
