"""The hot loops: an array-API definition each, with bodies in `cpu` and `cuda`."""
