"""How often a screen of a shuffled phenotype finds anything, and how good its tail estimates are.

    python benchmarks/screen_calibration.py shuffles [RUNS [NAME ...]]
    python benchmarks/screen_calibration.py tails [PERMUTATIONS [NAME ...]]

Both print a Markdown table, and need the shared data sets beside this checkout.
"""

import signal
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import gpudep
from gpudep.io import read_features
from gpudep.nulls import resampling
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.chain_sums import chain_sums
from gpudep.primitives.shuffle import shuffled_positions
from gpudep.runtime import threads
from gpudep.runtime.devices import Place
from gpudep.screening.chained import Chained
from gpudep.screening.one_by_one import OneByOne
from gpudep.screening.records import new_records
from gpudep.screening.rounds import MOST_RESAMPLES
from gpudep.screening.study import study_of
from gpudep.statistics.chains import chains_of, margins_of

DATA = Path(__file__).parents[2] / "shared" / "data"


@cache
def pbmc():
    """Raw counts, log-normalised counts, and the cells' metadata."""
    genes = read_features(DATA / "pbmc4k_10x")
    cells = pd.read_csv(DATA / "pbmc4k_10x" / "cell_metadata.csv", index_col=0)
    raw = genes.block(0, genes.n_features).astype(float)
    raw = raw[:, np.diff(raw.indptr) > 0]
    logged = raw.copy()
    logged.data = np.log1p(1e4 * raw.data / np.bincount(raw.indices, raw.data)[raw.indices])
    return raw, logged, cells.loc[genes.sample_ids]


@cache
def plink():
    snps = read_features(DATA / "plink_t1d" / "t1d.bed")
    people = pd.read_csv(DATA / "plink_t1d" / "phenotypes.csv", dtype=str, index_col=0)
    return snps, people["cc"].rename(index=str), {}


@cache
def bladder():
    probes = pd.read_csv(DATA / "bladderbatch" / "expression.tsv.gz", sep="\t", index_col=0).T
    samples = pd.read_csv(DATA / "bladderbatch" / "samples.csv", index_col=0)
    return probes, samples["cancer"], {"strata": samples["batch"]}


def some_cells(count, run):
    """These runs share a seed and so their resamples, which take most of the time to draw."""
    group = np.random.default_rng(run).permutation(2170) < count
    return pbmc()[1], group, {"rng": 0}


@cache
def kept_resamples(n, seed):
    return shuffled_positions(np.array([0, n]), n, seed, 0, MOST_RESAMPLES)


def from_kept(bounds, n, seed, first, count):
    if n == 2170 and first + count <= MOST_RESAMPLES:
        return kept_resamples(n, seed)[first : first + count]
    return shuffled_positions(bounds, n, seed, first, count)


def donors(run):
    g = np.random.default_rng(run)
    donor = np.repeat(np.arange(24), np.arange(10, 34))
    counts = g.poisson(g.lognormal(-1, 0.7, (24, 50))[donor])
    return counts, donor % 2 == 0, {"units": donor}


DESIGNS = {
    "pbmc4k, 20 cells": lambda run: some_cells(20, run),
    "pbmc4k, 209 cells": lambda run: some_cells(209, run),
    "plink_t1d": lambda run: plink(),
    "bladderbatch within batches": lambda run: bladder(),
    "donors as units": donors,
}


def shuffles(runs=200, *names):
    resampling.shuffled_positions = from_kept
    print(
        "| shuffled design | runs | runs with a hit | p <= 0.01 | p <= 0.001 |\n" + "|---" * 5 + "|"
    )
    for name, design in DESIGNS.items():
        if names and not any(part in name for part in names):
            continue
        found, small = 0, []
        try:
            for run in range(runs):
                x, y, options = design(run)
                table = gpudep.shuffled_control(x, y, progress=False, **{"rng": run} | options)
                found += table["significant"].any()
                small.append([(table["pvalue_bound"].dropna() <= p).mean() for p in (0.01, 0.001)])
        finally:  # an interrupted design still reports the runs that it finished
            rates = " | ".join(f"{rate:.3%}" for rate in np.mean(small, axis=0))
            done = len(small)
            print(f"| {name} | {done} | {found} ({found / done:.1%}) | {rates} |", flush=True)


def tail_designs():
    """Name: (counts, y, strata, how many times fewer permutations are affordable)."""
    raw, logged, cells = pbmc()
    kind = cells["Annotation"].to_numpy()
    return {
        "raw, 6 labels": (raw, kind, None, 1),
        "log-normalised, 6 labels": (logged, kind, None, 1),
        "log-normalised, 209 cells": (logged, kind == "NK", None, 1),
        "log-normalised, 20 cells": (logged, kind == "?", None, 1),
        "raw, 6 labels, 3 strata": (
            raw,
            kind,
            pd.qcut(cells["RD2"], 3, labels=False).to_numpy(),
            1,
        ),
        "log-normalised, continuous": (logged, cells["RD1"].to_numpy(), None, 4),
    }


def brute_force(tests, permutations):
    """How many plain permutations reach each feature's statistic."""
    x = chains_of(tests.study.features.take(tests.tests))
    margins, n = margins_of(x, tests.y, directions=False), len(tests.y.codes)
    arguments = x, tests.y, margins.effects, np.arange(len(tests.tests))
    least = (
        chain_sums(np.arange(n, dtype=np.int32)[None], *arguments) - 1e-11 * margins.norm[:, None]
    )
    drawn = Shuffles.of(n, (1, 2), x.rows, tests.study.strata)
    return sum(
        threads.spread(
            lambda part: (chain_sums(drawn.batch(part), *arguments) >= least).sum(axis=1),
            threads.spans(permutations, 1024),
        )
    )


def tails(permutations=10_000_000, *names):
    """Genes seen in 2 to 400 cells, spread evenly in the logarithm, with estimates below 0.001."""
    print("| design | route | genes | smallest p | within 2x | within 3x | worst |")
    print("|---|---|---|---|---|---|---|")
    threads.workers.set(threads.usable_cores())
    for name, (x, y, strata, fewer) in tail_designs().items():
        if names and not any(part in name for part in names):
            continue
        plain = {"test": "dcor", "metric": "euclidean", "groups": None, "layer": None}
        study = study_of(x, {"y": y, "strata": strata}, use_raw=False, **plain)
        study, draws = replace(study, seed=(3, 4)), permutations // fewer
        table = gpudep.screen(x, y, strata=strata, fdr=0.5, rng=0, progress=False)
        table = table[table["pvalue"].between(3 / draws, 1e-3) & (table["nonzero"] <= 400)]
        weights = table["nonzero"] ** -1.0 * table["pvalue"] ** -0.2
        keys = np.random.default_rng(0).exponential(size=len(table)) / weights
        genes = np.sort(keys.nsmallest(100).index.to_numpy())
        reached = brute_force(Chained(study, genes, Place()), draws)
        genes, truth = genes[reached >= 8], reached[reached >= 8] / draws
        for route, kind in (("table", Chained), ("general", OneByOne)):
            records = new_records(len(genes))
            kind(study, genes, Place()).estimate(records)
            factor = np.exp(np.abs(records["log_estimate"] - np.log(truth)))
            shares = (
                f"{np.mean(factor <= 2):.0%} | {np.mean(factor <= 3):.0%} | {factor.max():.1f}x"
            )
            print(f"| {name} | {route} | {len(genes)} | {truth.min():.0e} | {shares} |", flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    {"shuffles": shuffles, "tails": tails}[sys.argv[1]](*map(int, sys.argv[2:3]), *sys.argv[3:])
