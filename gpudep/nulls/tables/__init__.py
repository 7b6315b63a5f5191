"""Far tails of Dcor under permutation, from the table of a binned feature against a binned y."""
