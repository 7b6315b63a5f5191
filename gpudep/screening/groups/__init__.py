"""Each group of samples against the rest, or against a reference.

Start with `comparisons`, which makes each group a screen whose y says who is in it. `markers` runs
those screens on every feature, and `energy` tests all features together.
"""
