"""What "auto" gives on both sides of each of its boundaries, for Dcor and HSIC.

The expected values are the package's own, recorded so that no result moves by accident. One that
moves on purpose goes in the changelog.
"""

import numpy as np
import pytest

import gpudep

KINDS = {
    "column": lambda g, n: g.normal(size=n),
    "cloud": lambda g, n: g.normal(size=(n, 10)),
    "cauchy": lambda g, n: g.standard_cauchy(size=(n, 2)),
    "2 labels": lambda g, n: g.random(n) < 0.5,
    "5 labels": lambda g, n: g.integers(5, size=n).astype(str),
    "999 ones": lambda g, n: g.permutation(n) < 999,
    "1000 ones": lambda g, n: g.permutation(n) < 1000,
}

# (test, x, y, n, strata): (null, resamples, statistic, p-value)
PINNED = {
    ("dcor", "cloud", "cloud", 2300, 0): ("permutation", 99, -0.00004459358, 0.5),
    ("dcor", "cloud", "cloud", 2450, 0): ("chi2-matched", 0, 0.00017434667, 0.3661),
    ("dcor", "cloud", "cloud", 2300, 20): ("permutation", 99, -0.00016806566, 0.6),
    ("dcor", "cloud", "cloud", 2450, 20): ("orbit-permutation", 99, 0.00021989681, 0.31),
    ("hsic", "cloud", "cloud", 2300, 0): ("permutation", 99, -0.00003921261, 0.49),
    ("hsic", "cloud", "cloud", 2450, 0): ("chi2-matched", 0, 0.00014198917, 0.3871),
    ("hsic", "cloud", "cloud", 2300, 20): ("permutation", 99, -0.00017532721, 0.6),
    ("hsic", "cloud", "cloud", 2450, 20): ("orbit-permutation", 99, 0.00020140722, 0.31),
    ("dcor", "cauchy", "cauchy", 2300, 0): ("permutation", 99, 0.00026956722, 0.12),
    ("dcor", "cauchy", "cauchy", 2450, 0): ("orbit-permutation", 99, 0.00013358455, 0.46),
    ("hsic", "cauchy", "cauchy", 2450, 0): ("chi2-matched", 0, 0.00025211756, 0.2852),
    ("dcor", "column", "column", 3000, 0): ("permutation", 99, -0.00008653439, 0.38),
    ("dcor", "column", "column", 3001, 0): ("chi2-matched", 0, -0.00012417810, 0.5107),
    ("dcor", "column", "5 labels", 3000, 0): ("permutation", 99, 0.00120628708, 0.03),
    ("dcor", "column", "5 labels", 3001, 0): ("chi2-matched", 0, -0.00047461544, 0.8739),
    ("dcor", "column", "999 ones", 4000, 0): ("permutation", 99, -0.00033941140, 0.96),
    ("dcor", "column", "1000 ones", 4000, 0): ("chi2-matched", 0, -0.00033663199, 0.9549),
    ("dcor", "column", "column", 14000, 20): ("permutation", 99, -0.00004947269, 0.63),
    ("dcor", "column", "column", 15500, 20): ("orbit-permutation", 99, 0.00001868760, 0.31),
    ("dcor", "cloud", "2 labels", 11500, 20): ("permutation", 99, 0.00003176210, 0.23),
    ("dcor", "cloud", "2 labels", 13000, 20): ("orbit-permutation", 99, -0.00003954907, 0.57),
    ("dcor", "cloud", "cloud", 2700, 900): ("orbit-permutation", 99, -0.00132688733, 0.98),
}


def run(test, x, y, n, strata):
    g = np.random.default_rng(n)
    x, y = KINDS[x](g, n), KINDS[y](g, n)
    strata = np.arange(n) % strata if strata else None
    return getattr(gpudep, test)(x, y, strata=strata, n_resamples=99, rng=0)


@pytest.mark.parametrize("case", PINNED, ids=str)
def test_auto_gives_the_recorded_result(case):
    null, resamples, statistic, pvalue = PINNED[case]
    result = run(*case)
    assert (result.method, result.null, result.n_resamples) == ("exact", null, resamples)
    assert result.statistic == pytest.approx(statistic, abs=1e-10)
    assert result.pvalue == pytest.approx(pvalue, abs=1e-4)
