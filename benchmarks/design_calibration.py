"""Whole tests of MGC with `strata`.

    python -m benchmarks.design_calibration rates --samples 1000
    python -m benchmarks.design_calibration designs --samples 300
    python -m benchmarks.design_calibration copies --samples 300

Every sample is drawn afresh. The samples are small, so the rules for "auto" are scaled down.
"""

import argparse
from functools import partial
from unittest.mock import patch

import numpy as np

import gpudep
from benchmarks.chi_square_tails import print_row, rate_cells
from gpudep.planning import mgc as rules

LEVELS = np.array([0.5, 0.2, 0.05, 0.01])
KINDS = {
    "lognormal": lambda g, size: g.lognormal(size=size),
    "counts": lambda g, size: g.poisson(1, size),
    "90% zeros": lambda g, size: g.normal(size=size) * (g.random(size) < 0.1),
}
mgc = partial(gpudep.mgc, scales=16, workers=1)


def with_strata(draw, method, g):
    """Four strata, each of which scales both variables alike."""
    strata = g.integers(4, size=200)
    x, y = draw(g, (2, 200)) * (1 + strata)
    scales = None if method == "exact" else 16
    return mgc(x, y, strata=strata, method=method, scales=scales, n_resamples=299, rng=g).pvalue


def rates(samples):
    print_row("null", "data", *LEVELS)
    print_row(*["---"] * (2 + len(LEVELS)))
    for null, method in (("permutation", "exact"), ("block-permutation", "grid")):
        for seed, (name, draw) in enumerate(KINDS.items()):
            g = np.random.default_rng(seed)
            pvalues = np.array([with_strata(draw, method, g) for _ in range(samples)])
            hits = np.sum(pvalues[:, None] <= LEVELS, axis=0)
            print_row(null, name, *rate_cells(hits, samples, LEVELS))


def opposed_effect(g):
    strata = np.arange(120) % 2
    y = g.random(120) < np.where(strata, 0.8, 0.2)
    return 3 * strata - 0.7 * y + g.normal(size=120), y, strata


def shifted_wave(g):
    strata, e = np.arange(120) % 6, g.normal(size=120)
    shift = 3 * g.normal(size=6)[strata]
    return e + shift, np.cos(2 * e) + 0.7 * g.normal(size=120) + shift, strata


def matched_pairs(g):
    strata, y = np.arange(30) // 2, np.arange(30) % 2 == 0
    return 3 * g.normal(size=15)[strata] + 1.1 * y + g.normal(size=30), y, strata


def designs(samples):
    """Rejections at 0.05. Precomputed distances cannot be shifted to their stratum's median."""
    print_row("design", "MGC", "MGC, precomputed", "Dcor")
    print_row(*["---"] * 4)
    for design in (opposed_effect, shifted_wave, matched_pairs):
        g, pvalues = np.random.default_rng(0), []
        for x, y, strata in (design(g) for _ in range(samples)):
            options = {"strata": strata, "n_resamples": 199, "rng": g, "workers": 1}
            matrices = (np.abs(np.subtract.outer(1.0 * v, v)) for v in (x, y))
            pvalues.append(gpudep.mgc(x, y, **options).pvalue)
            pvalues.append(gpudep.mgc(*matrices, metric="precomputed", **options).pvalue)
            pvalues.append(gpudep.dcor(x, y, **options).pvalue)
        rejected = np.reshape(pvalues, (samples, -1)) <= 0.05
        print_row(design.__name__.replace("_", " "), *map("{:.2f}".format, rejected.mean(axis=0)))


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


def copies(samples):
    """Rejections at 0.05, by each null on the same samples."""
    counts = 16, 8
    print_row("alternative", "permutation", *(f"{v} copies" for v in counts), "blocks")
    print_row(*["---"] * (3 + len(counts)))
    for seed, (name, sample) in enumerate(ALTERNATIVES.items()):
        g, pvalues = np.random.default_rng(seed), []
        for _ in range(samples):
            run = partial(mgc, *sample(g), n_resamples=299, rng=g)
            pvalues.append(run(method="grid", null="permutation").pvalue)
            for count in counts:
                with patch.multiple(rules, MOST_COPIES=count, VARIANCE_RATIO=1):
                    pvalues.append(run(method="grid").pvalue)
            pvalues.append(run(method="blocks").pvalue)
        rejected = np.reshape(pvalues, (samples, -1)) <= 0.05
        print_row(name, *map("{:.2f}".format, rejected.mean(axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["rates", "designs", "copies"])
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args()
    with patch.multiple(rules, PERMUTES_FULLY=0, PERMUTES_ALL_PAIRS=0):
        {"rates": rates, "designs": designs, "copies": copies}[options.table](options.samples)
