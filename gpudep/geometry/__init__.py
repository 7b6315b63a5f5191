"""From samples to dissimilarities. Start with `dissimilarity`, which `measure` makes from keywords.

`strata`, `units` and `covariates` change the dissimilarities to suit a design. `centring`, `ranks`
and `embedding` put them in the forms that the statistics take.
"""
