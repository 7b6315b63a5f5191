"""From samples to dissimilarities: metrics, kernels, the bijection, centring and ranks."""
