"""Matrices of features that are read in blocks: dense, sparse, packed genotypes, on disk.

Start at `Features` in matrix.py. adapters.py makes one of what users pass, and `gpudep.io` of
their files.
"""
