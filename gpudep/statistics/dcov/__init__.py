"""The parts of `DistanceCovariance`: ties, centring, and the sums that permutation changes."""
