"""The level and power of tests with `units`, beside Welch's test on the units' means.

    python -m benchmarks.units_calibration level --samples 2000
    python -m benchmarks.units_calibration power --samples 1000

The sizes of each design are fixed, so that a rate is that of one study, and not an average over
studies. For a numeric y, least squares on the means stands in for Welch's test.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from scipy import stats

import gpudep

TESTS = {"Dcor": gpudep.dcor, "HSIC": gpudep.hsic, "MGC": gpudep.mgc}


@dataclass(frozen=True)
class Study:
    sizes: np.ndarray
    y: np.ndarray  # of each unit
    missing: float = 0.0  # the share of the cases' samples without x
    strata: np.ndarray | None = None


def groups(cases, controls, **options):
    sizes = np.r_[cases, controls]
    return Study(sizes, np.arange(len(sizes)) < len(cases), **options)


def uneven(count, seed, least=2, most=500):
    logs = np.random.default_rng(seed).uniform(np.log(least), np.log(most), count)
    return np.round(np.exp(logs)).astype(int)


def numeric(count, order):
    y = np.sort(np.random.default_rng(0).lognormal(size=count))
    return Study(order(uneven(count, 1, most=200)), y)


STUDIES = {
    "10 of 20 v 10 of 20": groups([20] * 10, [20] * 10),
    "10 of 100 v 10 of 5": groups([100] * 10, [5] * 10),
    "5 of 5 v 35 of 20": groups([5] * 5, [20] * 35),
    "5 of 60 v 35 of 10": groups([60] * 5, [10] * 35),
    "4 of 2 v 40 of 500": groups([2] * 4, [500] * 40),
    "4 v 4, of 2 to 500": groups(uneven(4, 2), uneven(4, 3)),
    "10 v 10, of 2 to 500": groups(uneven(10, 4), uneven(10, 5)),
    "6 v 30, of 2 to 500": groups(uneven(6, 6), uneven(30, 7)),
    "10 of 2 to 50 v 30 of 20 to 500": groups(uneven(10, 8, most=50), uneven(30, 9, least=20)),
    "40 of 2 to 50 v 40 of 5 to 500": groups(uneven(40, 8, most=50), uneven(40, 9, least=5)),
    "10 v 10 of 50, one of 1": groups([1] + [50] * 9, [50] * 10),
    "5 v 15 of 50, one of 1": groups([1] + [50] * 4, [50] * 15),
    "8 v 16 of 40, 85% missing in the 8": groups([40] * 8, [40] * 16, missing=0.85),
    "8 v 16, of 2 to 500, in 4 strata": groups(
        np.sort(uneven(8, 10, most=50)), uneven(16, 11), strata=np.arange(24) % 4
    ),
    "30 numbers, sizes at random": numeric(30, lambda sizes: sizes),
    "30 numbers, size falls with y": numeric(30, lambda sizes: np.sort(sizes)[::-1]),
}
NOISES = {
    "normal": lambda g, n: g.normal(size=n),
    "sparse counts": lambda g, n: g.negative_binomial(0.5, 0.5, n) * 1.0,
    "5 columns": lambda g, n: g.normal(size=(n, 5)),
}


def pvalues(study, x, units, g):
    """Of the three tests, and of Welch's on the first column."""
    first = x.reshape(len(x), -1)[:, 0]
    first[study.y[units].astype(bool) & (g.random(len(x)) < study.missing)] = np.nan
    strata = None if study.strata is None else study.strata[units]
    options = {"units": units, "strata": strata, "nan_policy": "omit", "n_resamples": 199}
    found = [test(x, study.y[units], rng=g, workers=1, **options).pvalue for test in TESTS.values()]

    present = ~np.isnan(first)
    seen, codes = np.unique(units[present], return_inverse=True)
    means = np.bincount(codes, first[present]) / np.bincount(codes)
    y = study.y[seen]
    if y.dtype == bool:
        return [*found, stats.ttest_ind(means[y], means[~y], equal_var=False).pvalue]
    return [*found, stats.linregress(y, means).pvalue]


def rejections(study, donor_sd, draw, samples, seed):
    """`draw(g, y)` gives each sample's x, to which its donor's effect is added."""
    g = np.random.default_rng(seed)
    units = np.repeat(np.arange(len(study.y)), study.sizes)
    found = []
    for _ in range(samples):
        x = draw(g, study.y[units])
        x += donor_sd * g.normal(size=(len(study.y), *x.shape[1:]))[units]
        found.append(pvalues(study, x, units, g))
    return np.mean(np.array(found) <= 0.05, axis=0)


def shift_for(study, donor_sd):
    """Three standard errors of the slope on the means, which Welch's test finds 8 times in 10."""
    centred = study.y - study.y.mean()
    present = study.sizes * (1 - study.missing * study.y)
    variances = donor_sd**2 + 1 / present
    return 3 * np.sqrt(centred**2 @ variances) / (centred @ centred)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(second):
    print_row("units", second, "donors' sd", *TESTS, "Welch")
    print_row(*["---"] * (4 + len(TESTS)))


def level(studies, samples):
    print_head("noise")
    for seed, (name, study) in enumerate(studies.items()):
        for kind, donor_sd in [*((kind, 0) for kind in NOISES), ("normal", 1)]:
            noise = NOISES[kind]
            rates = rejections(study, donor_sd, lambda g, y, f=noise: f(g, len(y)), samples, seed)
            print_row(name, kind, donor_sd, *(f"{rate:.3f}" for rate in rates))


def shifted(size):
    return lambda g, y: g.normal(size=len(y)) + size * y


def spread_out(g, y):
    return g.normal(size=len(y)) * (1 + y)


def subpopulation(g, y):
    """A fifth of the cases' samples move by 4, and the rest back, which keeps the mean."""
    return g.normal(size=len(y)) + 4 * y * ((g.random(len(y)) < 0.2) - 0.2)


def power(studies, samples):
    print_head("effect")
    for seed, (name, study) in enumerate(studies.items()):
        effects = [("shift", sd, shifted(shift_for(study, sd))) for sd in (0, 0.3, 1)]
        if study.y.dtype == bool:
            effects += [("spread", 0.3, spread_out), ("subpopulation", 0.3, subpopulation)]
        for effect, donor_sd, draw in effects:
            rates = rejections(study, donor_sd, draw, samples, seed)
            print_row(name, effect, donor_sd, *(f"{rate:.2f}" for rate in rates))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["level", "power"])
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--only", default="", help="the designs whose name holds this text")
    options = parser.parse_args()
    chosen = {name: study for name, study in STUDIES.items() if options.only in name}
    {"level": level, "power": power}[options.table](chosen, options.samples)
