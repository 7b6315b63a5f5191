"""The p-values of a screen with MGC.

python -m benchmarks.mgc_screen level
python -m benchmarks.mgc_screen tail
python -m benchmarks.mgc_screen power
"""

import argparse
import math

import numpy as np

import gpudep
from benchmarks.chi_square_tails import print_row
from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample
from gpudep.nulls.resampling import Shuffles
from gpudep.runtime.threads import spans
from gpudep.screening.engine.mgc import log_extrapolated
from gpudep.statistics.mgc.many_features import AgainstY, Feature

N = 500
DESIGNS = {
    "common SNPs, a rounded normal y": lambda g, count: (
        g.binomial(2, g.uniform(0.1, 0.5, count), (N, count)),
        (8 * g.normal(size=N)).round(),
    ),
    "rare SNPs, a rounded lognormal y": lambda g, count: (
        g.binomial(2, g.uniform(0.01, 0.03, count), (N, count)),
        (5 * g.lognormal(size=N)).round(),
    ),
    "counts, 6 labels": lambda g, count: (
        g.negative_binomial(1, g.uniform(0.3, 0.9, count), (N, count)),
        g.choice(list("abcdef"), N, p=[0.4, 0.3, 0.2, 0.05, 0.03, 0.02]),
    ),
    "sparse counts, a sparse y": lambda g, count: (
        g.poisson(5, (N, count)) * (g.random((N, count)) < 0.1),
        g.poisson(5, N) * (g.random(N) < 0.1),
    ),
}


def level(features=8000):
    """The share of null features rejected, over the level."""
    levels = np.array([0.5, 0.05, 0.01, 0.001])
    print_row("design", *levels)
    for name, design in DESIGNS.items():
        table = gpudep.screen(
            *design(np.random.default_rng(0), features), test="mgc", rng=0, workers=1
        )
        rates = np.mean(table["pvalue_bound"].dropna().to_numpy()[:, None] <= levels, axis=0)
        print_row(name, *map("{:.2f}".format, rates / levels))


def tail(count=1 << 20):
    """The fitted bound over the true p-value, at the tenth and the third largest of all draws."""
    print_row("design", "at 1e-5: median, least", "at 3e-6: median, least")
    for name, design in DESIGNS.items():
        x, y = (Measure().of(as_sample(v, "x")) for v in design(np.random.default_rng(0), 1))
        statistic = Feature(x, AgainstY(y, None)).rounded()
        shuffles = Shuffles.of(N, (1, 2), x.points)
        draws = np.concatenate([statistic.permuted(shuffles.batch(b)) for b in spans(count, 1024)])
        cells = []
        for observed in np.sort(draws)[[-10, -3]]:
            fitted = [log_extrapolated(part, observed) for part in draws.reshape(-1, 16_384)]
            ratios = np.exp(fitted) / np.mean(draws >= observed - 1e-12)
            cells.append(f"{np.median(ratios):.1f}, {ratios.min():.1f}")
        print_row(name, *cells)


def power(features=80, n=800):
    """Rejections at 0.01 of SNPs whose frequency is a wave in y."""
    print_row("periods", "screen, MGC", "`mgc`", "screen, Dcor")
    for periods, height in ((0.5, 0.05), (2, 0.07), (8, 0.12)):
        g = np.random.default_rng(0)
        y = g.uniform(-1, 1, n)
        x = g.binomial(2, 0.35 + height * np.sin(periods * math.pi * y)[:, None], (n, features))
        # A small fdr keeps the permutations going, as they would among many null features.
        screens = [
            gpudep.screen(x, y, test=test, fdr=0.01, rng=0)["pvalue_bound"]
            for test in ("mgc", "dcor")
        ]
        alone = [gpudep.mgc(snp, y, n_resamples=199, rng=g).pvalue for snp in x.T]
        found = np.array([screens[0], alone, screens[1]]) <= 0.01
        print_row(periods, *map("{:.2f}".format, found.mean(axis=1)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["level", "tail", "power"])
    {"level": level, "tail": tail, "power": power}[parser.parse_args().table]()
