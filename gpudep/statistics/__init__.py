"""The statistics, written against the array API and batched over resamples.

`dcor/definition.py` and `mgc/definition.py` are the formulas, and the fast forms lie beside them.
`inference/registry.py` says how to add a statistic.
"""
