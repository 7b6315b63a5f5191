"""The orbit null's false-positive rate, and its power beside plain permutation.

    python -m benchmarks.orbit_calibration rates --samples 2000
    python -m benchmarks.orbit_calibration power --samples 300

Every sample is drawn afresh, and gets 999 resamples. The null is called directly, since the default
still permutes at these sizes.
"""

import argparse

import numpy as np

import gpudep
from benchmarks.chi_square_tails import measured, print_row, rate_cells
from gpudep.geometry.strata import shift_to_medians
from gpudep.nulls.orbits import Orbits, orbit_null
from gpudep.nulls.resampling import draw_seed
from gpudep.statistics.dcor.statistic import DistanceCovariance

RESAMPLES = 999
# Each gives the strata of n samples.
STRATA = {
    "none": lambda g, n: np.zeros(n, int),
    "5 strata": lambda g, n: g.integers(5, size=n),
    "strata of 2": lambda g, n: np.arange(n) // 2,
    "strata of 3": lambda g, n: np.arange(n) // 3,
    "strata of about 10": lambda g, n: np.unique(g.integers(n // 10, size=n), return_inverse=True)[
        1
    ],
    "strata of 25": lambda g, n: np.arange(n) // 25,
}
SHAPES = {
    "normal": lambda g, size: g.normal(size=size),
    "lognormal": lambda g, size: g.lognormal(size=size),
    "Cauchy": lambda g, size: g.standard_cauchy(size=size),
    "counts": lambda g, size: g.poisson(0.5, size=size),
    "95% zeros": lambda g, size: g.lognormal(size=size) * (g.random(size) < 0.05),
}
NULLS = [
    ("dcor", "Cauchy", "none"),
    ("dcor", "95% zeros", "none"),
    ("dcor", "lognormal", "5 strata"),
    ("dcor", "counts", "strata of 2"),
    ("dcor", "Cauchy", "strata of 3"),
    ("hsic", "normal", "strata of about 10"),
    ("biased dcor", "lognormal", "strata of 25"),
]


# (shape, columns, strata, y's signal)
ALTERNATIVES = {
    "linear": ("normal", 1, "5 strata", lambda x: 0.1 * x),
    "quadratic": ("normal", 1, "5 strata", lambda x: 0.12 * x**2),
    "linear, 10-D": ("normal", 10, "5 strata", lambda x: 0.06 * x),
    "linear, in twos": ("normal", 1, "strata of 2", lambda x: 0.14 * x),
    "linear, in threes": ("normal", 1, "strata of 3", lambda x: 0.12 * x),
    "linear, in tens": ("normal", 1, "strata of about 10", lambda x: 0.1 * x),
    "linear, in 25s": ("normal", 1, "strata of 25", lambda x: 0.1 * x),
    "bounded, Cauchy": ("Cauchy", 1, "none", lambda x: 0.5 * np.tanh(x)),
    "linear, Cauchy": ("Cauchy", 1, "none", lambda x: 0.02 * x),
    "linear, 95% zeros": ("95% zeros", 1, "none", lambda x: 0.004 * x),
}


def over_orbits(x, y, test, strata, g):
    if strata.any():
        x, y = (shift_to_medians(v.astype(float), strata) for v in (x, y))
    statistic = DistanceCovariance(*measured(x, y, test), bias="biased" in test, strata=strata)
    changes = Orbits.of(len(x), strata).changes(statistic, draw_seed(g), RESAMPLES)
    return orbit_null(statistic.observed, changes).pvalue


def rates(options):
    """Each stratum scales both variables alike, which a null that ignored strata would reject."""
    n, levels = 500, np.array([0.5, 0.2, 0.05, 0.01, 0.001])
    print_row("test", "x and y", "strata", *levels)
    print_row(*["---"] * (3 + len(levels)))
    for case in options.cases or range(len(NULLS)):
        (test, shape, design), g, pvalues = NULLS[case], np.random.default_rng(case), []
        for _ in range(options.samples):
            strata = STRATA[design](g, n)
            x, y = SHAPES[shape](g, (2, n, 2)) * g.integers(1, 5, (n, 1))[strata]
            pvalues.append(over_orbits(x, y, test, strata, g))
        hits = np.sum(np.array(pvalues)[:, None] <= levels, axis=0)
        print_row(test, shape, design, *rate_cells(hits, options.samples, levels))


def power(options):
    n, levels = 1000, np.array([0.05, 0.01, 0.001])
    print_row("alternative", "strata", *(f"{level}: plain, orbits" for level in levels))
    print_row(*["---"] * (2 + len(levels)))
    for case in options.cases or range(len(ALTERNATIVES)):
        name, (shape, p, design, signal) = list(ALTERNATIVES.items())[case]
        g, pvalues = np.random.default_rng(case), []
        for _ in range(options.samples):
            strata, (x, noise) = STRATA[design](g, n), SHAPES[shape](g, (2, n, p))
            y = signal(x) + noise
            plain = gpudep.dcor(x, y, null="permutation", strata=strata, rng=g, workers=1)
            pvalues.append([plain.pvalue, over_orbits(x, y, "dcor", strata, g)])
        rejected = np.mean(np.array(pvalues)[:, None, :] <= levels[:, None], axis=0)
        print_row(name, design, *(f"{plain:.2f}, {orbits:.2f}" for plain, orbits in rejected))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["rates", "power"])
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--cases", type=int, nargs="*", help="only these rows, counted from 0")
    arguments = parser.parse_args()
    {"rates": rates, "power": power}[arguments.table](arguments)
