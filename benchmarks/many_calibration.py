"""False positives and power of `screen_many` and of `pairwise` with `fdr`.

python -m benchmarks.many_calibration [nulls] [power] [geuvadis] [beside_tensorqtl]

The rates are those of the formula, before any exact tail, divided by the level. The last
part reads the table of `tensorqtl_cis.py` from the path in TENSORQTL_TABLE.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import gpudep
from gpudep.io import read_features
from gpudep.runtime.devices import Place
from gpudep.screening.design.request import Request
from gpudep.screening.pairs.adjustment import embedder_for
from gpudep.screening.pairs.columns import tables_of
from gpudep.screening.pairs.products import Products
from gpudep.simulations.relationships import RELATIONSHIPS

GEUVADIS = Path(__file__).parents[2] / "shared" / "data" / "geuvadis_chr22"
LEVELS = (0.05, 1e-3, 1e-5, 1e-6)
N, WIDTH = 500, 2500  # 6 million pairs


def rates(x, y, **options):
    tables = tables_of(x, y, "y", Request(**options))
    embedder, _ = embedder_for(tables)
    both = (embedder.coordinates(t, np.arange(len(t)), Place()) for t in (tables.x, tables.y))
    products = Products(*(side.in_float32() for side in both))
    log_p = products.pairs(*np.nonzero(products.score > 3.8))["log_p"]
    return [np.sum(log_p <= np.log(level)) / np.sum(products.mean > 0) / level for level in LEVELS]


def null_designs(g):
    shape = N, WIDTH

    def normal():
        return g.normal(size=shape)

    def snps(low=0.1, high=0.5, shift=0):
        return g.binomial(2, np.clip(g.uniform(low, high, WIDTH) * np.exp(shift), 0, 1), shape)

    def counts(depth=1):
        return g.negative_binomial(0.5, 0.5 / (0.5 + depth * g.lognormal(-1.5, 1, WIDTH)), shape)

    yield "common SNPs, normal", snps(), normal(), {}
    yield "the same, HSIC", snps(), normal(), {"test": "hsic"}
    yield "5 to 30 carriers, lognormal", snps(0.005, 0.03), np.exp(1.5 * normal()), {}
    cases = g.permuted(np.arange(N)[:, None] < g.integers(2, 21, WIDTH), axis=0)
    yield "5 to 30 carriers, 2 to 20 cases", snps(0.005, 0.03), cases, {}
    yield "sparse counts", counts(), counts(), {}
    yield "heavy tails, HSIC", g.standard_t(2, shape), g.standard_t(2, shape), {"test": "hsic"}
    depth = g.lognormal(0, 0.7, (N, 1))
    yield "counts that follow depth", counts(depth), counts(depth), {"covariates": np.log(depth)}
    z = g.normal(size=(N, 6))
    one, two = z[:, :1], z[:, 1:2]
    adjust = {"covariates": z}
    spread = normal() * np.exp(0.4 * one) + two**2
    yield "spread follows ancestry", snps(0.1, 0.3, 0.4 * one), spread, adjust
    yield "the same, rare variants", snps(0.005, 0.03, 0.7 * one), spread, adjust
    yield "both follow a product", normal() + one * two / 2, normal() + one * two / 2, adjust
    some = np.arange(WIDTH) % 40 == 1  # none of the phenotypes that choose the regression
    curved = (one**2 + np.cos(2 * two)) * some
    yield "a few follow curves", normal() + curved, normal() + curved, adjust
    total = np.exp(z.sum(axis=1, keepdims=True) / 4)
    yield "both follow exp(sum)", normal() + total, normal() + total, adjust
    batch = np.arange(N) % 5
    scale = 1 + batch[:, None]
    yield "batches", counts(scale), scale * (1 + normal()), {"strata": batch}
    pair = np.arange(N) // 2
    scale = g.lognormal(0, 0.5, (N // 2, 1))[pair]
    yield "matched pairs", scale * (1 + normal()), scale * (1 + normal()), {"strata": pair}
    y = np.exp(normal() / 2 + one)
    absent = (one < 0) & (g.random(shape) < 0.7)
    yield "missing where y is low", np.where(absent, np.nan, snps()), y, {}
    unit = np.repeat(np.arange(40), [4, 21] * 20)
    yield "40 units of 4 or 21", counts(5), normal(), {"units": unit}


def nulls():
    print(f"| n = {N} | {' | '.join(map(str, LEVELS))} |")
    for name, x, y, options in null_designs(np.random.default_rng(0)):
        print(f"| {name} | {' | '.join(f'{r:.2f}' for r in rates(x, y, **options))} |", flush=True)


def power(n=100, draws=100):
    """At 0.05 on the one-dimensional simulations, beside permutation of the exact Dcor."""
    for name in RELATIONSHIPS:
        samples = [gpudep.simulate(name, n=n, rng=seed) for seed in range(draws)]
        x, y = (np.column_stack(side) for side in zip(*samples, strict=True))
        edges = gpudep.pairwise(x, y, fdr=0.05, rng=0).query("feature == other")
        exact = [
            gpudep.dcor(a, b, null="permutation", n_resamples=199, rng=0).pvalue for a, b in samples
        ]
        found = (
            np.mean(np.asarray(p) <= 0.05) for p in (edges["pvalue"], exact, edges["linear_pvalue"])
        )
        print(name, "pairwise {:.2f}, dcor {:.2f}, linear {:.2f}".format(*found), flush=True)


def read_geuvadis():
    snps = read_features(GEUVADIS / "genotypes.bed")
    genes = read_features(GEUVADIS / "expression.bed.gz")
    z = pd.read_csv(GEUVADIS / "covariates.txt.gz", sep=" ", index_col=0).T
    return snps, genes, z


def beside_tensorqtl():
    """The genes that each finds in cis at 5% FDR, and what marks those that only we find."""
    snps, genes, z = read_geuvadis()
    linear = pd.read_csv(os.environ["TENSORQTL_TABLE"], index_col=0)["pval_beta"]
    theirs = linear.index[stats.false_discovery_control(linear.fillna(1)) <= 0.05]
    table = gpudep.screen_many(snps, genes, window=1e6, covariates=z, rng=0)
    ours = table.query("best and phenotype_significant").set_index("phenotype")
    print(f"tensorQTL {len(theirs)}, gpudep {len(ours)}, both {ours.index.isin(theirs).sum()}")
    basis = np.linalg.qr(np.c_[np.ones(len(z)), z])[0]
    rows = {}
    for gene, snp in ours["feature"].drop(theirs, errors="ignore").items():
        x = snps.take(np.flatnonzero(snps.names == snp))[:, 0]
        y = genes.take(np.flatnonzero(genes.names == gene))[:, 0]
        y = y - basis @ (basis.T @ y)
        rows[gene] = {
            "pvalue": ours.loc[gene, "pvalue"],
            "linear": ours.loc[gene, "linear_pvalue"],
            "kurtosis": stats.kurtosis(y),
            "spread": stats.levene(*(y[x == copies] for copies in np.unique(x))).pvalue,
        }
    print(pd.DataFrame(rows).T.to_string(float_format="{:.2g}".format))


def geuvadis(shuffles=3):
    """Genes found in cis, with the people's expression and covariates shuffled together."""
    snps, genes, z = read_geuvadis()
    for seed in range(shuffles):
        shuffled = snps.select_samples(np.random.default_rng(seed).permutation(snps.n_samples))
        shuffled.sample_ids = snps.sample_ids
        table = gpudep.screen_many(shuffled, genes, window=1e6, covariates=z, rng=seed)
        best = table[table["best"]]
        shares = [f"{np.mean(best['phenotype_pvalue'] < a):.3f}" for a in (0.5, 0.05, 0.01)]
        print(
            f"{best['phenotype_significant'].sum()} genes and {table['significant'].sum()} pairs; "
            f"genes' p-values below 0.5, 0.05 and 0.01: {', '.join(shares)}"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["nulls", "power", "geuvadis"]:
        globals()[part]()
