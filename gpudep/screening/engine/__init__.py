"""The statistics, effects and p-values of one block of features. Start with `block.py`.

    levels -> comparison -> knots -> knotted -> association -> effects    the embedded statistic
                         -> exact -> permuting                            the exact one

`singly.py` takes the tests that have no levels, and `mgc.py` permutes MGC.

A *level* is a distinct value of a feature, and its *baseline* is the level of its median. The
*listed* samples are those with any other value. The *items* are what is permuted: the samples, or
the units if there are any. Shapes have F features, L levels in all, n items and S strata.
"""
