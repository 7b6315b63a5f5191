"""False positives, power and time of a screen with kinship, beside a linear mixed model.

python -m benchmarks.kinship_calibration [families] [structure] [power] [time]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

import gpudep
from gpudep.io import read_features
from tests.screening.genotypes import families, polygenic, sibling_kinship, write_bed

N = 1000
LEVELS = np.array([0.05, 1e-3, 1e-4, 1e-5])
COMMON = (0.05, 0.5)
RARE = (0.003, 0.02)


def siblings(rng, count, frequencies=COMMON):
    return families(rng, N, rng.uniform(*frequencies, count))


def populations(rng, count, frequencies=COMMON):
    """Sibships from three populations with Fst 0.1."""
    ancestral = rng.uniform(*frequencies, count)
    drifted = rng.beta(9 * ancestral, 9 * (1 - ancestral), (3, count))
    return families(rng, N, drifted[np.arange(N // 4) % 3])


def unrelated(rng, count, frequencies=COMMON):
    return families(rng, N, rng.uniform(*frequencies, count), 1)


def strains(rng, count, frequencies=COMMON):
    """100 inbred strains of 10 animals."""
    return np.repeat(2 * (rng.random((N // 10, count)) < rng.uniform(*frequencies, count)), 10, 0)


def kinship_of(rng, design):
    if design is siblings:
        return sibling_kinship(N)
    snps = design(rng, 30_000).astype(np.float32)
    snps = stats.zscore(snps[:, snps.std(axis=0) > 0])
    return snps @ snps.T / snps.shape[1]


SHAPES = {"normal": lambda y: y, "lognormal": np.exp, "10% cases": lambda y: y > 1.28}
FAMILIES = [(siblings, shape, frequencies) for frequencies in (COMMON, RARE) for shape in SHAPES]
STRUCTURE = [(populations, shape, COMMON) for shape in ("normal", "10% cases")]
STRUCTURE += [(strains, "normal", COMMON)]


def null_rates(cases, traits, snps):
    """Rates over their levels. The trait has heritability 0.6, and no tested SNP affects it."""
    print("design, y, frequencies: inflation without and with kinship, rates at", LEVELS)
    for design, shape, frequencies in cases:
        rng = np.random.default_rng(0)
        matrix = kinship_of(rng, design)
        tables = []
        for _ in range(traits):
            y = SHAPES[shape](polygenic(rng, design(rng, 1000), 0.6))
            x = design(rng, snps, frequencies)
            tables.append(gpudep.screen(x, y, kinship=matrix, rng=0))
        plain = gpudep.screen(x[:, :2000], y, rng=0).attrs["inflation"]
        inflations = [table.attrs["inflation"] for table in tables]
        pvalues = np.concatenate([table["pvalue"].dropna() for table in tables])
        rates = (pvalues[:, None] <= LEVELS).mean(axis=0) / LEVELS
        print(
            f"{design.__name__}, {shape}, {frequencies}: {plain:.2f}, "
            f"{min(inflations):.2f} to {max(inflations):.2f}, {rates.round(2)} of {len(pvalues):,}",
            flush=True,
        )


def mixed_model(x, y, values, vectors):
    """Wald p-values and slopes under the heritability of largest likelihood, as EMMAX has them."""
    y = vectors.T @ (y - y.mean())
    x = vectors.T @ (x - x.mean(axis=0))
    variances = 1 + np.linspace(0, 0.98, 50)[:, None] * (values - 1)
    best = np.argmin(np.log((y**2 / variances).sum(axis=1)) + np.log(variances).mean(axis=1))
    weights = 1 / variances[best]
    slopes = (weights * y) @ x / (weights @ x**2)
    explained = slopes**2 * (weights @ x**2)
    ratios = explained / (weights @ y**2 - explained) * (len(y) - 2)
    return stats.f.sf(ratios, 1, len(y) - 2), slopes


def power(draws=100, level=1e-4):
    print(f"design, effect: power at {level} of the screen, its linear_pvalue and a mixed model")
    effects = {"additive": lambda x: x, "heterozygote": lambda x: x == 1}
    for design in (siblings, populations, strains, unrelated):
        rng = np.random.default_rng(0)
        matrix = kinship_of(rng, design)
        values, vectors = np.linalg.eigh(matrix)
        for name, effect in effects.items():
            if name == "heterozygote" and design is not siblings:
                continue
            size = 0.4 if design is strains or name == "heterozygote" else 0.22
            found = []
            for _ in range(draws // 5):
                x = design(rng, 200, (0.3, 0.5))
                y = polygenic(rng, design(rng, 1000), 0.6) + size * effect(x[:, :5]).sum(axis=1)
                table = gpudep.screen(x, y, kinship=matrix, rng=0)[:5]
                pvalues, slopes = mixed_model(x[:, :5], y, values.clip(0), vectors)
                columns = table[["pvalue", "linear_pvalue", "effect"]]
                found.append(np.c_[columns, pvalues, slopes])
            found = np.vstack(found)
            powers = (found[:, [0, 1, 3]] <= level).mean(axis=0)
            scores = stats.chi2.isf(found[:, [0, 1, 3]], 1).mean(axis=0)
            print(
                f"{design.__name__}, {name}: {powers}, mean chi-squares {scores.round(1)}, "
                f"mean effects {found[:, 2].mean():.3f} and {found[:, 4].mean():.3f}",
                flush=True,
            )


def timing(n=2000, snps=100_000):
    rng = np.random.default_rng(0)
    x = np.hstack([families(rng, n, rng.uniform(*COMMON, snps // 10)) for _ in range(10)])
    y = polygenic(rng, x[:, ::50], 0.6)
    with tempfile.TemporaryDirectory() as folder:
        path = write_bed(Path(folder) / "families", x, np.arange(snps) * 22 // snps + 1)
        for kinship in (None, None, "auto"):  # the first compiles
            started = time.perf_counter()
            table = gpudep.screen(read_features(path), y, kinship=kinship, rng=0)
            seconds = time.perf_counter() - started
            print(f"kinship={kinship}: {seconds:.1f} s, inflation {table.attrs['inflation']:.2f}")


if __name__ == "__main__":
    jobs = {
        "families": lambda: null_rates(FAMILIES, 20, 10_000),
        "structure": lambda: null_rates(STRUCTURE, 8, 5000),
        "power": power,
        "time": timing,
    }
    for name in sys.argv[1:] or jobs:
        jobs[name]()
