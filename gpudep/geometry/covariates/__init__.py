"""Allowing for covariates.

Start with `adjustment`, the recipe of a screen, which touches y alone. `conditioning` is that of a
single test, which treats x and y alike. Both choose functions of the covariates (`basis`) and
regress them out (`regression`).
"""
