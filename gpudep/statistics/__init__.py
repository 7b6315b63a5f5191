"""The statistics, written against the array API and batched over resamples."""
