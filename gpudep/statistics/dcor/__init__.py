"""Distance correlation, which on a kernel's induced metric is HSIC. Start with `definition`.

`statistic` gives the same value without the matrices. It reduces each sample to its distinct values
(`variable`), centres them (`centred`), and sums the products by one of the algorithms in
`matrix_sums` and `sorted_sums`. `stratum_effects` corrects that sum for strata, and `spectrum`
gives its limit law. For large samples, `embedded` estimates it from `eigenfunctions`.

`energy`, `partial`, `adjusted` and `interval` are the statistics built on it.
"""
