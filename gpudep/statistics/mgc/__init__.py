"""Multiscale graph correlation. Start with `definition`, to which the tests hold the rest.

| module              | job                                                                  |
|---------------------|----------------------------------------------------------------------|
| `definition`        | the five steps, on whole matrices                                    |
| `variable`          | step 1 at every scale: a variable's points, ranks and centring       |
| `block_centring`    | step 1's centring within strata                                      |
| `local_map`         | local variances and the map, as every fast form holds them           |
| `exact`             | every scale, from all pairs or from a contingency table              |
| `many_features`     | the same for a screen: one y, and features that are mostly one value |
| `grid`              | a grid of scales in linear memory, on `binning` and `tile_sums`      |
| `blocks`            | an estimate from disjoint blocks, in linear time                     |
| `strata_threshold`  | how far strata alone raise the map                                   |
| `block_permutation` | exact null draws from a few permuted copies of each block            |
| `subsample`         | null draws at the cost of a subsample's pairs, on `decomposition`    |

A *histogram* holds the sums of products of x's and y's centred distances by their pair of ranks.
Cumulating it along both axes gives every local covariance. Permuting y changes nothing else.
"""
