"""Text tables in which a program puts annotation beside the values."""
