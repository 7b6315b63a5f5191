"""CUDA bodies of the primitives. Start with `launcher`, which runs the .cu files."""
