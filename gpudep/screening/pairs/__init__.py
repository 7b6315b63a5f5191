"""Every pair from one or two sets of variables."""
