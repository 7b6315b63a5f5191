"""Power and level at 0.05 with `strata`, beside a linear model with a term for each stratum.

python -m benchmarks.strata_power --samples 1000
"""

import argparse

import numpy as np
from scipy import stats

import gpudep
from benchmarks.chi_square_tails import print_row


def opposed(g, effect):
    strata = np.arange(120) % 2
    y = g.random(120) < np.where(strata, 0.8, 0.2)
    return 3 * strata - 0.7 * effect * y + g.normal(size=120), y, strata


def wave(g, effect):
    strata = np.arange(120) % 6
    shift = 3 * g.normal(size=6)[strata]
    x, noise = g.normal(size=(2, 120))
    return x + shift, effect * np.cos(2 * x) + 0.7 * noise + shift, strata


def matched_pairs(g, effect):
    strata = np.arange(30) // 2
    y = np.arange(30) % 2 == 0
    return 3 * g.normal(size=15)[strata] + 1.1 * effect * y + g.normal(size=30), y, strata


def sparse_counts(g, effect):
    strata = np.repeat(np.arange(5), [3, 7, 10, 30, 100])
    y = g.random(150) < 0.4 / (1 + strata)
    rate = g.lognormal(size=150) * 2 / (1 + strata) ** 2
    return g.poisson(rate * (1 + 3 * effect * y)), y, strata


DESIGNS = {
    "an effect opposed to the trend between two batches": opposed,
    "a wave within six shifted strata": wave,
    "15 matched pairs": matched_pairs,
    "sparse counts and a rare label, in strata of 3 to 100": sparse_counts,
}


def linear_model(x, y, strata):
    sizes = np.bincount(strata)
    r = np.corrcoef([v - (np.bincount(strata, v) / sizes)[strata] for v in (x, y)])[0, 1]
    freedom = len(x) - len(sizes) - 1
    return 2 * stats.t.sf(abs(r) * np.sqrt(freedom / (1 - r * r)), freedom)


def rejections(design, effect, samples):
    g = np.random.default_rng(0)
    pvalues = []
    for _ in range(samples):
        x, y, strata = design(g, effect)
        options = {"strata": strata, "n_resamples": 199, "rng": g, "workers": 1}
        ours = [test(x, y, **options).pvalue for test in (gpudep.dcor, gpudep.hsic)]
        pvalues.append([*ours, linear_model(x, y, strata)])
    return np.mean(np.array(pvalues) <= 0.05, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000)
    samples = parser.parse_args().samples
    print_row("design", "Dcor", "HSIC", "linear model")
    print_row(*["---"] * 4)
    for name, design in DESIGNS.items():
        powers = rejections(design, 1, samples)
        levels = rejections(design, 0, samples)
        print_row(name, *map("{:.2f} ({:.3f})".format, powers, levels))
