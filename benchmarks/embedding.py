"""The embedding of `dcor` and `hsic` beside all pairs, and the level of its matched chi-square.

python -m benchmarks.embedding efficiency
python -m benchmarks.embedding power --draws 30
python -m benchmarks.embedding tails --draws 10000
"""

import argparse
from functools import partial

import numpy as np

import gpudep
from benchmarks.chi_square_tails import DATA, first_passing, measured, print_row, rate_cells
from gpudep.nulls import chi_square
from gpudep.nulls.embedded import embedded_permutation_null
from gpudep.planning.dcor import MATCHED_DOMINANCE
from gpudep.statistics.dcor.eigenfunctions import Eigenfunctions
from gpudep.statistics.dcor.embedded import EmbeddedCovariance
from gpudep.statistics.dcor.variable import variables

N = 12_000
METHODS = ("exact", "embedding")


def in_three(values):
    return values * (np.arange(values.shape[1]) < 3)


SHAPES = {
    "linear": lambda x, noise: 0.3 * x + noise,
    "squares": lambda x, noise: in_three(x**2) + noise,
    "products": lambda x, noise: 1.5 * in_three(x * np.roll(x, 1, axis=1)) + noise,
    "sines": lambda x, noise: 1.5 * in_three(np.sin(2 * x)) + noise,
    "spread": lambda x, noise: noise * np.exp(in_three(x) / 2),
}
# The data's distribution, and the signal.
ALTERNATIVES = {
    "linear, Cauchy": ("standard_cauchy", lambda x: 0.002 * x),
    "linear": ("standard_normal", lambda x: 0.02 * x),
    "squares of 3 columns": ("standard_normal", lambda x: 0.09 * in_three(x**2)),
}


def efficiency(options):
    """The estimate over the exact statistic. Their nulls agree, so it acts as a factor on n."""
    print_row("test", "columns", *SHAPES)
    print_row(*["---"] * (2 + len(SHAPES)))
    for test, columns in (("dcor", 3), ("dcor", 10), ("hsic", 10), ("dcor", 20), ("dcor", 50)):
        x, noise = np.random.default_rng(1).normal(size=(2, N, columns))
        ratios = []
        for shape in SHAPES.values():
            run = partial(getattr(gpudep, test), x, shape(x, noise), null=None, workers=1)
            exact, estimate = (run(method=method).statistic for method in METHODS)
            ratios.append(f"{estimate / exact:.2f}")
        print_row(test, columns, *ratios)


def power(options):
    """Rejections at 0.05 by both methods, on the same samples in 10 columns."""
    print_row("alternative", *METHODS)
    print_row(*["---"] * 3)
    for name, (distribution, signal) in ALTERNATIVES.items():
        g = np.random.default_rng(0)
        pvalues = []
        for _ in range(options.draws):
            x, noise = getattr(g, distribution)(size=(2, N, 10))
            run = partial(gpudep.dcor, x, signal(x) + noise, n_resamples=199, rng=g, workers=1)
            pvalues.append([run(method=method).pvalue for method in METHODS])
        print_row(name, *map("{:.2f}".format, np.mean(np.array(pvalues) <= 0.05, axis=0)))


def tails(options):
    """Over permutations of one data set, at about the smallest n that passes the check."""
    levels = np.array([0.5, 0.2, 0.05, 0.01, 1e-3])
    print_row("x and y", "n", *levels)
    print_row(*["---"] * (2 + len(levels)))
    for name in ("lognormal", "75% zeros", "unbalanced labels"):
        g = np.random.default_rng(0)

        def attempt(n, name=name, g=g):
            both = variables(*measured(DATA[name](g, n), DATA[name](g, n), "dcor"), bias=False)
            statistic = EmbeddedCovariance(*map(Eigenfunctions.of, both), False, None)
            return statistic, statistic.limit_law.dominance / MATCHED_DOMINANCE

        statistic = first_passing(attempt, 4000)
        drawn = embedded_permutation_null(statistic, (1, 2), options.draws, False).distribution
        spectra = statistic.limit_law.spectra()
        grid = np.linspace(-2, 20, 221)
        tail = [chi_square.matched_chi_square(value, spectra).pvalue for value in grid]
        critical = np.interp(-np.log(levels), -np.log(tail), grid) * statistic.limit_law.unit
        hits = np.sum(drawn[:, None] >= critical, axis=0)
        print_row(name, f"{statistic.n:,}", *rate_cells(hits, options.draws, levels))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["efficiency", "power", "tails"])
    parser.add_argument("--draws", type=int, default=50, help="samples, or permutations for tails")
    arguments = parser.parse_args()
    {"efficiency": efficiency, "power": power, "tails": tails}[arguments.table](arguments)
