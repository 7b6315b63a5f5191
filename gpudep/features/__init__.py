"""Matrices of features that are read in blocks: dense, sparse, packed genotypes, on disk."""
