"""Many features against one phenotype, and many pairs of features."""
