"""The statistics, effects and p-values of one block of features."""
