"""Far tails of Dcor and HSIC under permutation, from a binned feature against a binned y."""
