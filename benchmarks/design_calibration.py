"""Whole tests of MGC's exact nulls for large samples with `strata` or `units`.

    python -m benchmarks.design_calibration rates --samples 1000
    python -m benchmarks.design_calibration power --samples 300

Every sample is drawn afresh. The samples are small, so the rule for "auto" is scaled down.
"""

import argparse
from functools import partial
from unittest.mock import patch

import numpy as np

import gpudep
from benchmarks.chi_square_tails import print_row, rate_cells
from gpudep.inference import graph_methods
from gpudep.nulls import versions

LEVELS = np.array([0.5, 0.2, 0.05, 0.01])
KINDS = {
    "lognormal": lambda g, size: g.lognormal(size=size),
    "counts": lambda g, size: g.poisson(1, size),
    "90% zeros": lambda g, size: g.normal(size=size) * (g.random(size) < 0.1),
}
mgc = partial(gpudep.mgc, scales=16, workers=1)


def with_strata(draw, g):
    """Four strata, each of which scales both variables alike."""
    strata = g.integers(4, size=200)
    x, y = draw(g, (2, 200)) * (1 + strata)
    result = mgc(x, y, strata=strata, method="grid", n_resamples=299, rng=g)
    assert result.null == "block-permutation"
    return result.pvalue


def with_units(draw, g):
    """200 units of uneven size, whose samples share a part of x."""
    units = np.r_[np.arange(200), g.geometric(3 / 200, 300) % 200]
    x, y = draw(g, 500) + draw(g, 200)[units], draw(g, 200)[units]
    return mgc(x, y, units=units, method="blocks", n_resamples=99, rng=g).pvalue


def rates(samples):
    print_row("null", "data", *LEVELS)
    print_row(*["---"] * (2 + len(LEVELS)))
    for null, pvalue in (("block-permutation", with_strata), ("blocks of units", with_units)):
        for seed, (name, draw) in enumerate(KINDS.items()):
            g = np.random.default_rng(seed)
            pvalues = np.array([pvalue(draw, g) for _ in range(samples)])
            hits = np.sum(pvalues[:, None] <= LEVELS, axis=0)
            print_row(null, name, *rate_cells(hits, samples, LEVELS))


def partly_equal(draw, share, g):
    x, other = draw(g, (2, 300))
    return x, np.where(g.random(300) < share, x, other)


def quadratic(g):
    x, noise = g.normal(size=(2, 300))
    return x, x**2 + 4.5 * noise


ALTERNATIVES = {
    "quadratic": quadratic,
    "Cauchy, 15% of y equal to x": partial(partly_equal, lambda g, s: g.standard_cauchy(s), 0.15),
    "90% zeros, 13% of y equal to x": partial(partly_equal, KINDS["90% zeros"], 0.13),
}


def power(samples):
    """Rejections at 0.05, by each null on the same samples."""
    counts = 16, 8, 4
    print_row("alternative", "permutation", *(f"{v} versions" for v in counts), "blocks")
    print_row(*["---"] * (3 + len(counts)))
    for seed, (name, sample) in enumerate(ALTERNATIVES.items()):
        g, pvalues = np.random.default_rng(seed), []
        for _ in range(samples):
            run = partial(mgc, *sample(g), strata=np.zeros(300), n_resamples=299, rng=g)
            pvalues.append(run(method="grid", null="permutation").pvalue)
            for count in counts:
                with patch.object(versions, "VERSIONS", (min(counts), count)):
                    pvalues.append(run(method="grid").pvalue)
            pvalues.append(run(method="blocks").pvalue)
        rejected = np.reshape(pvalues, (samples, -1)) <= 0.05
        print_row(name, *map("{:.2f}".format, rejected.mean(axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["rates", "power"])
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args()
    with patch.multiple(graph_methods, PERMUTES_FULLY=0, PERMUTES_ALL_PAIRS=0):
        {"rates": rates, "power": power}[options.table](options.samples)
