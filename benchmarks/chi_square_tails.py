"""How often the analytic nulls of Dcor reject, on the hardest data that pass their check.

    python -m benchmarks.chi_square_tails tails --device cuda --draws 2000000
    python -m benchmarks.chi_square_tails power

Each kind of data is drawn at about the smallest n at which it passes. Its permutations are the
true null. The table gives the false-positive rate over the level, and its upper 95% bound.
"""

import argparse
from functools import partial

import numpy as np
from scipy import optimize, stats

import gpudep
from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample
from gpudep.nulls import chi_square
from gpudep.planning.dcor import BOUND_DOMINANCE, MATCHED_DOMINANCE
from gpudep.statistics.dcor.statistic import DistanceCovariance

LEVELS = (0.5, 0.2, 0.05, 0.01, 1e-3, 1e-4, 1e-5)
# Each draws one variable from a Generator, at size n.
DATA = {
    "normal": lambda g, n: g.normal(size=n),
    "lognormal": lambda g, n: g.lognormal(size=n),
    "exponential": lambda g, n: g.exponential(size=n),
    "counts": lambda g, n: g.poisson(0.2, size=n),
    "75% zeros": lambda g, n: g.exponential(size=n) * (g.random(n) < 0.25),
    "unbalanced labels": lambda g, n: g.choice(list("abcd"), n, p=[0.85, 0.09, 0.04, 0.02]),
    "20 labels": lambda g, n: g.integers(20, size=n).astype(str),
    "normal, 20-D": lambda g, n: g.normal(size=(n, 20)),
    "one wide column of 20": lambda g, n: g.normal(size=(n, 20)) * [3, *[1] * 19],
    "lognormal, 20-D": lambda g, n: g.lognormal(size=(n, 20)),
    "90% zeros, 20-D": lambda g, n: g.exponential(size=(n, 20)) * (g.random((n, 20)) < 0.1),
    "Cauchy, 20-D": lambda g, n: g.standard_cauchy(size=(n, 20)),
}
CASES = [
    *((name, name, "dcor") for name in DATA if name != "Cauchy, 20-D"),
    ("75% zeros", "normal, 20-D", "dcor"),
    ("Cauchy, 20-D", "Cauchy, 20-D", "hsic"),
    ("normal", "normal", "biased dcor"),
    ("normal, 20-D", "normal, 20-D", "biased dcor"),
]
BINARY = [(0.5, 0.5), (0.1, 0.1), (0.02, 0.5), (0.02, 0.02)]  # shares of ones


def measured(x, y, test):
    measure = Measure(kernel="gaussian" if test == "hsic" else None)
    return [measure.of(as_sample(values, "x")) for values in (x, y)]


def statistic_of(x, y, test="dcor"):
    return DistanceCovariance(*measured(x, y, test), bias=test.startswith("biased"))


def first_passing(attempt, n):
    """What `attempt(n)` makes at about the first size at which its excess over the limit is 1."""
    while True:
        made, excess = attempt(n)
        if excess <= 1:
            return made
        n = int(n * np.clip(np.sqrt(excess), 1.03, 2))


def barely_passing(draw, test, limit):
    def attempt(n):
        x, y = draw(n)
        law = statistic_of(x, y, test).limit_law
        return (x, y, law), np.inf if law is None else law.dominance / limit

    return first_passing(attempt, 50)


def matched_critical_values(scaled, spectra, levels):
    """The smallest statistic that rejects at each level, where `scaled` standardises it."""

    def excess(level, value):
        return chi_square.matched_chi_square(scaled(value), spectra).pvalue - level

    return np.array(
        [optimize.brentq(partial(excess, level), -1, 1, xtol=1e-12) for level in levels]
    )


def critical_values(null, law, levels):
    """The smallest statistic that rejects at each level."""
    if null == "bound":
        return (stats.chi2(1).isf(levels) - 1) / law.size
    return matched_critical_values(law.standardised, law.spectra(), levels)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def rate_cells(hits, draws, levels):
    """Each rate over its level, with its upper 95% bound."""
    upper = stats.beta.ppf(0.95, hits + 1, draws - hits) / levels
    return map("{:.2f} ({:.2f})".format, hits / draws / levels, upper)


def tails(options):
    limit = BOUND_DOMINANCE if options.null == "bound" else MATCHED_DOMINANCE
    levels = np.array(LEVELS[2:] if options.null == "bound" else LEVELS)
    print_row("x, y", "test", "n", *levels)
    print_row(*["---"] * (3 + len(levels)))
    for case in options.cases or range(len(CASES) + len(BINARY)):
        if case >= len(CASES):
            binary_row(BINARY[case - len(CASES)], options.null, limit, levels)
            continue
        first, second, test = CASES[case]
        if options.null == "bound" and test.startswith("biased"):
            continue
        g = np.random.default_rng(case)

        def draw(n, g=g, names=(first, second)):
            return [DATA[name](g, n) for name in names]

        x, y, law = barely_passing(draw, test, limit)
        settings = {"null": "permutation", "n_resamples": options.draws, "device": options.device}
        run = getattr(gpudep, test.split()[-1])
        drawn = run(x, y, bias=test.startswith("biased"), rng=0, **settings).null_distribution
        hits = (drawn[:, None] >= critical_values(options.null, law, levels)).sum(axis=0)
        cells = rate_cells(hits, options.draws, levels)
        print_row(first if first == second else f"{first}; {second}", test, f"{len(x):,}", *cells)


def binary_row(shares, null, limit, levels):
    """Two binary variables, whose null is hypergeometric and needs no simulation."""

    def draw(n):
        return [np.arange(n) < max(round(share * n), 2) for share in shares]

    x, y, limit_law = barely_passing(draw, "dcor", limit)
    n, ones = len(x), (int(x.sum()), int(y.sum()))
    law = stats.hypergeom(n, *ones)
    overlaps = np.arange(law.ppf(1e-9), law.isf(1e-9) + 1, dtype=int)
    values = np.array([statistic_of(x, np.roll(y, ones[0] - k)).observed for k in overlaps])
    rates = law.pmf(overlaps) @ (values[:, None] >= critical_values(null, limit_law, levels))
    name = "binary, {:.0%} and {:.0%} ones".format(*shares)
    print_row(name, "dcor, exact", f"{n:,}", *map("{:.2f}".format, rates / levels))


def power(options):
    """Rejections at 0.05 of y = strength * f(x) + noise, by each null on the same samples."""
    n = 3000
    alternatives = {
        "linear, 1-D": (1, lambda x: 0.045 * x),
        "quadratic, 1-D": (1, lambda x: 0.08 * x**2),
        "linear, 20-D": (20, lambda x: 0.033 * x),
    }
    print_row("alternative", "permutation", "chi2-matched", "chi2")
    print_row(*["---"] * 4)
    for case in options.cases or range(len(alternatives)):
        name, (p, shape) = list(alternatives.items())[case]
        g, pvalues = np.random.default_rng(case), []
        for _ in range(options.draws):
            x = g.normal(size=(n, p))
            y = shape(x) + g.normal(size=(n, p))
            run = partial(gpudep.dcor, x, y, rng=g, n_resamples=199, device=options.device)
            statistic = statistic_of(x, y)
            scaled = statistic.limit_law.standardised(statistic.observed)
            matched = chi_square.matched_chi_square(scaled, statistic.limit_law.spectra())
            results = run(null="permutation"), matched, run(null="chi2")
            pvalues.append([result.pvalue for result in results])
        print_row(name, *map("{:.2f}".format, np.mean(np.array(pvalues) <= 0.05, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["tails", "power"])
    parser.add_argument("--null", choices=["matched", "bound"], default="matched")
    parser.add_argument("--draws", type=int, default=200, help="permutations, or samples for power")
    parser.add_argument("--cases", type=int, nargs="*", help="only these rows, counted from 0")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    {"tails": tails, "power": power}[arguments.table](arguments)
