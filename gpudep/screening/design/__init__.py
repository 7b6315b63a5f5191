"""What a screen tests, and on which samples.

Start with `request`, which makes a `Study` of the arguments. `parts` splits its tests by the
samples and the adjustment that they need, and gives each part a `Phenotype`: y, ready for products.
"""
