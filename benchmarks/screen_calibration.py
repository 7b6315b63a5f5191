"""How often a screen of a shuffled phenotype finds anything, and how good its tail estimates are.

    python benchmarks/screen_calibration.py shuffles [RUNS [NAME ...]]
    python benchmarks/screen_calibration.py tails [PERMUTATIONS [NAME ...]]

Both print a Markdown table, and need the shared data sets beside this checkout.
"""

import signal
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from gpudep.screening.by_unit import ByUnit
from gpudep.screening.chained import TRIAL, Chained
from gpudep.screening.one_by_one import OneByOne
from gpudep.screening.plan import Plan
from gpudep.statistics.chains import chains_of
from gpudep.statistics.limited_sums import LeadingAxes

import gpudep
from gpudep.io import read_features
from gpudep.nulls import resampling
from gpudep.nulls.permutation import TIE
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.shuffle import shuffled_positions
from gpudep.runtime import threads
from gpudep.runtime.devices import Place
from gpudep.screening.records import new_records
from gpudep.screening.rounds import MOST_RESAMPLES
from gpudep.screening.study import study_of

DATA = Path(__file__).parents[2] / "shared" / "data"
FEWEST_REACHED = 12  # permutations, which leaves the reference a standard error of 29%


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


def some_cells(count, run, test="dcor"):
    """These runs share a seed and so their resamples, which take most of the time to draw."""
    group = np.random.default_rng(run).permutation(2170) < count
    genes = {"dcor": pbmc()[1], "hsic": pbmc()[1][:, ::20], "mgc": pbmc()[0][:, ::100]}[test]
    return genes, group, {"rng": 0, "test": test}


def skewed_numbers(run, test):
    y = np.random.default_rng(run).lognormal(size=2170)
    return pbmc()[0][:, ::20], y, {"rng": 0, "test": test}


@cache
def kept_resamples(n, seed):
    return shuffled_positions(np.array([0, n]), n, seed, 0, MOST_RESAMPLES)


def from_kept(bounds, n, seed, first, count):
    if n == 2170 and first + count <= MOST_RESAMPLES:
        return kept_resamples(n, seed)[first : first + count]
    return shuffled_positions(bounds, n, seed, first, count)


def donors(run, test="dcor"):
    g = np.random.default_rng(run)
    donor = np.repeat(np.arange(24), np.arange(10, 34))
    counts = g.poisson(g.lognormal(-1, 0.7, (24, 50))[donor])
    return counts, donor % 2 == 0, {"units": donor, "test": test}


DESIGNS = {
    "pbmc4k, 20 cells": lambda run: some_cells(20, run),
    "pbmc4k, 209 cells": lambda run: some_cells(209, run),
    "plink_t1d": lambda run: plink(),
    "bladderbatch within batches": lambda run: bladder(),
    "donors as units": donors,
    "pbmc4k, lognormal y": lambda run: skewed_numbers(run, "dcor"),
    "HSIC, pbmc4k, 20 cells": lambda run: some_cells(20, run, "hsic"),
    "HSIC, pbmc4k, lognormal y": lambda run: skewed_numbers(run, "hsic"),
    "HSIC, donors as units": lambda run: donors(run, "hsic"),
    "MGC, pbmc4k, 209 cells": lambda run: some_cells(209, run, "mgc"),
}


def shuffles(runs=200, *names):
    resampling.shuffled_positions = from_kept
    print(
        "| shuffled design | runs | runs with a hit | p <= 0.01 | p <= 0.001 |\n" + "|---" * 5 + "|"
    )
    for name, design in DESIGNS.items():
        if names and not name.startswith(names):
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
    """Name: (features, y, options, how many times fewer permutations are affordable)."""
    (raw, logged, cells), (probes, cancer, _) = pbmc(), bladder()
    kind, score = cells["Annotation"].to_numpy(), cells["RD1"].to_numpy()
    thirds = pd.qcut(cells["RD2"], 3, labels=False).to_numpy()
    donor = np.char.add(kind.astype(str), (np.arange(len(kind)) % 5).astype(str))
    return {
        "log-normalised, 6 labels": (logged, kind, {}, 1),
        "log-normalised, 209 cells": (logged, kind == "NK", {}, 1),
        "log-normalised, 20 cells": (logged, kind == "?", {}, 1),
        "raw, 6 labels, 3 strata": (raw, kind, {"strata": thirds}, 1),
        "log-normalised, continuous": (logged, score, {}, 4),
        "raw, continuous, 3 strata": (raw[:, ::8], score, {"strata": thirds}, 8),
        "raw, 2 columns": (raw[:, ::16], cells[["RD1", "RD2"]].to_numpy(), {}, 8),
        "raw, 30 units": (raw[:, ::8], kind, {"units": donor}, 1),
        "bladderbatch": (probes.iloc[:, ::20], cancer, {}, 1),
        "HSIC, log-normalised, 6 labels": (logged[:, ::4], kind, {"test": "hsic"}, 2),
        "HSIC, raw, continuous": (raw[:, ::4], score, {"test": "hsic"}, 2),
        "HSIC, bladderbatch": (probes.iloc[:, ::20], cancer, {"test": "hsic"}, 1),
        "MGC, raw, 6 labels": (raw[:, ::20], kind, {"test": "mgc"}, 4),
    }


def fast_route(plan):
    return Chained if plan.study.units is None else ByUnit


def comparisons(plan, genes):
    """Functions from resamples to whether each reaches the statistic, for the genes in turn."""
    if not plan.chained:
        singly = OneByOne(plan, genes, Place())
        for row, values in singly._values():
            s = singly._prepare(row, values, 9999)[0]
            yield lambda index, s=s: s.permuted(index)[None] >= s.observed - TIE
        return
    for _, s in fast_route(plan)(plan, genes, Place()).sums(
        chains_of(plan.study.features.take(genes))
    ):
        chosen = np.arange(len(s.norm))
        least = s.least(s.observed(plan.measured.n, chosen) - TIE)
        if isinstance(
            plan.rough, LeadingAxes
        ):  # the same counts, which all pairs would take hours to give
            s = plan.rough.limited(s, Shuffles.of(plan.measured.n, (0, 0), genes).batch(TRIAL))
        yield partial(s.reaches, chosen=chosen, least=least)


def brute_force(x, y, options, draws):
    """The plan, up to 100 genes with estimates below 0.001, and their plain p-values.

    Genes are seen in 2 to 400 cells, and spread evenly in the logarithm of that.
    """
    variables = {"y": y, "strata": options.get("strata"), "units": options.get("units")}
    plain = {"metric": "euclidean", "groups": None, "layer": None, "use_raw": False}
    study = study_of(x, variables, test=options.get("test", "dcor"), **plain)
    plan = Plan(replace(study, seed=(3, 4)))
    table = gpudep.screen(x, y, fdr=0.5, rng=0, progress=False, **options).reset_index()
    table = table[table["pvalue"].between(10 / draws, 1e-3) & (table["nonzero"] <= 400)]
    weights = table["nonzero"] ** -1.0 * table["pvalue"] ** -0.2
    keys = np.random.default_rng(0).exponential(size=len(table)) / weights
    genes = np.sort(keys.nsmallest(100).index.to_numpy())
    drawn, each = (
        Shuffles.of(plan.measured.n, (1, 2), genes, plan.strata),
        list(comparisons(plan, genes)),
    )

    def count(part):
        index = drawn.batch(part)
        return np.concatenate([reaches(index).sum(axis=1) for reaches in each])

    reached = sum(threads.spread(count, threads.spans(draws, 512)))
    return plan, genes[reached >= FEWEST_REACHED], reached[reached >= FEWEST_REACHED] / draws


def tails(permutations=10_000_000, *names):
    print("| design | route | genes | smallest p | within 2x | within 3x | worst |")
    print("|---|---|---|---|---|---|---|")
    threads.workers.set(threads.usable_cores())
    for name, (x, y, options, fewer) in tail_designs().items():
        if names and not name.startswith(names):
            continue
        plan, genes, truth = brute_force(x, y, options, permutations // fewer)
        for route, kind in [("fast", fast_route(plan))] * plan.chained + [("general", OneByOne)]:
            records = new_records(len(genes))
            kind(plan, genes, Place()).estimate(records)
            factor = np.exp(np.abs(records["log_estimate"] - np.log(truth)))
            shares = (
                f"{np.mean(factor <= 2):.0%} | {np.mean(factor <= 3):.0%} | {factor.max():.1f}x"
            )
            print(f"| {name} | {route} | {len(genes)} | {truth.min():.0e} | {shares} |", flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    {"shuffles": shuffles, "tails": tails}[sys.argv[1]](*map(int, sys.argv[2:3]), *sys.argv[3:])
