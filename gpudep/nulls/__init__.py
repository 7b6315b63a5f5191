"""Null distributions and p-values. Start with `permutation`, whose draws come from `resampling`.

Dcor's faster nulls are `chi_square`, `orbits` and `embedded`. MGC's are `subsample` and
`block_permutation`. `series` serves time series, and `tails` the screens.
"""
