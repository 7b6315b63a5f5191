"""Text tables in which a program puts annotation beside the values.

To add one, subclass `TextTable` as counts.py does, and list it in `formats.PROGRAMS`.
"""
