"""Whether a screen's p-values are right. Each command prints a Markdown table.

    python -m benchmarks.screen_calibration rates [--features 6000] [--only PATTERN] [--plain]
    python -m benchmarks.screen_calibration hits [--permutations 4000000]
    python -m benchmarks.screen_calibration inflation [--runs 6]
    python -m benchmarks.screen_calibration nulls [--runs 40]

All but `rates` need the shared data sets beside this checkout.
"""

import argparse
import itertools
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit, logit, logsumexp
from scipy.stats import rankdata

import gpudep
from gpudep.geometry.strata import shift_to_medians
from gpudep.io import read_features
from gpudep.statistics.dcor.definition import centred

DATA = Path(__file__).parents[2] / "shared" / "data"
LEVELS = (0.05, 1e-3, 1e-5, 1e-6, 5e-8)
DIVERGENCES = (3, 7, 11, 15)  # of the tilted features from the null, in nats
UNTILTED = 0.3  # of the features
FEWEST_REACHED = 25  # permutations, which leaves brute force a standard error of 20%


def screen(x, y, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return gpudep.screen(x, y, rng=0, workers=1, **options)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


@dataclass
class Family:
    """Independent values with density exp(θx - K(θ)), where each sample has its own θ."""

    theta: np.ndarray
    cumulant: Callable
    draw: Callable
    shown: Callable = np.asarray  # what the screen sees of the values

    def divergence(self, theta):
        mean = (self.cumulant(theta + 1e-6) - self.cumulant(theta)) / 1e-6
        return np.sum(
            (theta - self.theta) * mean - self.cumulant(theta) + self.cumulant(self.theta)
        )

    def tilted(self, score, divergence):
        """θ moved along `score`, by that divergence if it can be reached."""
        score = score / np.abs(score).max()

        def excess(size):
            return self.divergence(self.theta + size * score) - divergence

        return self.theta + score * (brentq(excess, 0, 12) if excess(12) > 0 else 12)


def genotypes(frequency):
    return Family(
        logit(frequency), lambda t: 2 * np.logaddexp(0, t), lambda g, t: g.binomial(2, expit(t))
    )


def counts(mean):
    """Poisson, with the larger counts stretched into a long tail."""
    return Family(np.log(mean), np.exp, lambda g, t: g.poisson(np.exp(t)), np.square)


def normals(mean, shown=np.asarray):
    return Family(mean, lambda t: t**2 / 2, lambda g, t: g.normal(t), shown)


@dataclass
class Design:
    x: Family
    y: np.ndarray
    scores: list  # along which a feature would look associated with y
    options: dict = field(default_factory=dict)
    missing: np.ndarray | None = None  # each sample's chance of a missing value


def numeric(values, noise=None):
    """y, and scores for the place and the spread of its noise."""
    noise = values if noise is None else noise
    ranks = rankdata(noise) / len(noise) - 0.5
    return values, [
        ranks,
        np.abs(ranks) - 0.25,
        np.clip(noise - noise.mean(), *np.sort(noise - noise.mean())[[2, -3]]),
    ]


def labels(codes, chances=None):
    """y, and a score for each label."""
    indicators = np.eye(codes.max() + 1)[codes]
    chances = indicators.mean(axis=0) if chances is None else chances
    return codes.astype(str), list((indicators - chances).T[int(codes.max() == 1) :])


def phenotypes(g, n, z):
    """Each kind of y, which follows the covariate z if that is not 0."""

    def cases(count):
        """Drawn in proportion to a risk."""
        risk = np.exp(z) / np.exp(z).sum()
        chosen = np.isin(np.arange(n), g.choice(n, count, replace=False, p=risk))
        chance = (count * risk).clip(max=0.9)
        return labels(chosen.astype(int), np.c_[1 - chance, chance])

    noise = g.normal(size=n)
    cluster = (g.random(n) < expit(z - 1)) + 2 * (g.random(n) < 0.02)
    plane = 6 * np.c_[cluster % 2, cluster // 2] + g.normal(size=(n, 2))
    odds = np.exp(np.outer(z, [0, 0.5, -0.5, 1, 0]) + np.log([30, 30, 25, 12, 3]))
    chances = odds / odds.sum(axis=1, keepdims=True)
    return {
        "normal": numeric(z + noise * np.exp(z / 3), noise),
        "lognormal": numeric(np.exp(z / 2 + noise), np.exp(noise)),
        "clustered": (plane, [plane[:, 0] - 6 * expit(z - 1), plane[:, 1] - 0.12]),
        "5 labels": labels((g.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1), chances),
        "half cases": labels((g.random(n) < expit(z)).astype(int), np.c_[expit(-z), expit(z)]),
        **{f"{count} cases": cases(count) for count in (2, 5, 20, 100) if count < n / 3},
    }


def features(n, z):
    """Each kind of feature, which follows z too."""
    trend = np.exp(z / 2) / np.exp(z / 2).mean()
    return {
        "common variants": genotypes(expit(z / 3 - 1)),
        "5 carriers": genotypes(2.5 / n * trend),
        "40 carriers": genotypes((20 / n * trend).clip(max=0.9)),
        "sparse counts": counts(0.05 * trend**2),
        "normal": normals(z / 2),
        "lognormal": normals(z / 2, np.exp),
    }


CELLS = [
    (2000, "common variants", ["normal", "half cases", "5 cases", "20 cases"]),
    (2000, "5 carriers", ["normal", "lognormal", "clustered", "20 cases", "100 cases"]),
    (2000, "40 carriers", ["lognormal", "half cases", "2 cases", "20 cases", "100 cases"]),
    (1000, "sparse counts", ["lognormal", "clustered", "5 labels", "20 cases"]),
    (300, "lognormal", ["lognormal", "2 cases", "5 cases"]),
    (60, "normal", ["normal", "half cases", "5 labels"]),
]


def designs():
    for adjusted, (n, x_name, y_names) in itertools.product((False, True), CELLS):
        g = np.random.default_rng(n)
        z = g.normal(size=(n, 3))
        trend = z[:, 0] * adjusted
        options = {"covariates": z} if adjusted else {}
        suffix = "; 3 covariates" if adjusted else "; no covariates"
        x = features(n, trend)[x_name]
        ys = phenotypes(g, n, trend)
        for y_name in y_names:
            yield f"{x_name}; {y_name}; n = {n:,}{suffix}", Design(x, *ys[y_name], options)
        if x_name == "common variants":
            rank = rankdata(ys["normal"][0]) / n
            for name, y_name, chance in (
                ("the top of y", "normal", 0.6 * (rank > 0.8)),
                ("both ends of y", "normal", 0.3 * (abs(rank - 0.5) > 0.35)),
                ("cases", "100 cases", 0.02 + 0.3 * (ys["100 cases"][0] == "1")),
            ):
                design = Design(x, *ys[y_name], options, chance)
                yield f"{x_name} missing in {name}; {y_name}; n = {n:,}{suffix}", design


def weighted_nulls(design, count, plain, g):
    """Null features, most of them drawn to look like hits, and the weights that undo that."""
    family = design.x
    tilts = itertools.product([] if plain else design.scores, (1, -1), DIVERGENCES)
    thetas = np.array([family.theta, *(family.tilted(s * sign, d) for s, sign, d in tilts)])
    shares = np.full(len(thetas), (1 - UNTILTED) / max(len(thetas) - 1, 1))
    shares[0] = 1 if plain else UNTILTED
    x = family.draw(g, thetas[g.choice(len(thetas), count, p=shares)]).astype(float)
    present = np.ones(x.shape) if design.missing is None else g.random(x.shape) >= design.missing
    log_ratios = (x * present) @ (thetas - family.theta).T
    log_ratios -= present @ (family.cumulant(thetas) - family.cumulant(family.theta)).T
    weights = np.exp(-logsumexp(log_ratios, b=shares, axis=1))
    return np.where(present, family.shown(x), np.nan).T, weights


def rates(options):
    print_header("features; y; samples", *(f"{level:g}" for level in LEVELS), "simulated")
    for name, design in designs():
        if not re.search(options.only, name):
            continue
        g = np.random.default_rng(0)
        terms = []
        simulated = []
        for start in range(0, options.features, 3000):
            x, weights = weighted_nulls(
                design, min(3000, options.features - start), options.plain, g
            )
            table = screen(x, design.y, **design.options)
            rejected = table["pvalue"].to_numpy()[:, None] <= LEVELS
            terms.append(weights[:, None] * rejected / LEVELS)
            simulated.append(weights * (table["null"] == "exact tail").to_numpy())
        terms = np.vstack(terms)
        errors = terms.std(axis=0) / np.sqrt(len(terms))
        cells = (
            f"{rate:.2f} ± {error:.2f}" for rate, error in zip(terms.mean(0), errors, strict=True)
        )
        print_row(name, *cells, f"{np.mean(np.concatenate(simulated)):.0%}")


def kernels(x, strata=None):
    """(n², F): each feature's centred distances, negated."""
    if strata is not None:
        x = shift_to_medians(x, strata)
    return np.stack([-centred(np.abs(v[:, None] - v), strata).ravel() for v in x.T], axis=1)


def dcov_of_labels(kernel, places, codes):
    """(B, F) Dcov, up to a factor, when the samples at (B, k) places get the labels that are not 0.

    Every row of a centred matrix sums to 0, so label 0 follows from the others.
    """
    first, second = np.triu_indices(len(codes), 1)
    cells = places[:, first] * int(np.sqrt(len(kernel))) + places[:, second]
    weights = np.tile(1.0 + (codes[first] == codes[second]), len(places))
    starts = np.arange(len(places) + 1) * len(first)
    return sparse.csr_array((weights, cells.ravel(), starts), (len(places), len(kernel))) @ kernel


def random_places(codes, strata, count, g):
    """In batches, where the labels that are not 0 go in permutations within strata."""
    marked = np.flatnonzero(codes)
    for _ in range(count // 20_000):
        places = np.empty((20_000, len(marked)), dtype=np.int64)
        for stratum in np.unique(strata[marked]):
            members = np.flatnonzero(strata == stratum)
            own = strata[marked] == stratum
            # Draw from those that are left, and then step over the ones drawn earlier.
            drawn = g.integers(
                len(members) - np.arange(own.sum())[:, None], size=(own.sum(), 20_000)
            )
            for k in reversed(range(own.sum() - 1)):
                drawn[k + 1 :] += drawn[k + 1 :] >= drawn[k]
            places[:, own] = members[drawn.T]
        yield places


def brute_force(kernel, observed, batches, codes):
    """How many arrangements reach each observed value, and how many there were."""
    reached = total = 0
    for places in batches:
        values = dcov_of_labels(kernel, places, codes)
        reached += np.sum(values >= observed - 1e-9 * np.abs(observed), axis=0)
        total += len(places)
    return reached, total


def bladder():
    folder = DATA / "bladderbatch"
    x = pd.read_csv(folder / "expression.tsv.gz", sep="\t", index_col=0).T
    samples = pd.read_csv(folder / "samples.csv", index_col=0).loc[x.index]
    codes = pd.Categorical(samples["cancer"], ["Cancer", "Normal", "Biopsy"]).codes
    return x.to_numpy(), codes, samples["batch"].to_numpy() - 1


def compared_hits(permutations):
    """A name, p-values, how many arrangements reach each, of how many, and whether that is all."""
    g = np.random.default_rng(0)
    x, codes, batch = bladder()
    x = x[:, g.choice(x.shape[1], 1500, replace=False)]
    for name, strata in (("bladderbatch", None), ("bladderbatch within batch", batch)):
        p = screen(x, codes.astype(str), strata=strata)["pvalue"].to_numpy()
        chosen = np.flatnonzero((p < 1e-3) & (p > 5 / permutations))[:48]
        kernel = kernels(x[:, chosen], strata)
        marked = np.flatnonzero(codes)
        observed = dcov_of_labels(kernel, marked[None], codes[marked])
        batches = random_places(codes, 0 * batch if strata is None else strata, permutations, g)
        yield name, p[chosen], *brute_force(kernel, observed, batches, codes[marked]), False

    for n, k, shown in ((700, 2, np.asarray), (700, 2, np.exp), (250, 3, np.exp), (300, 5, np.exp)):
        kind = "normal" if shown is np.asarray else "lognormal"
        codes = (np.arange(n) < k).astype(int)
        batches = random_places(codes, 0 * codes, 4 * permutations, g)
        if k <= 3:
            everything = np.array(list(itertools.combinations(range(n), k)), dtype=np.int32)
            batches = np.array_split(everything, 100)
        # One continuous variable against many sets of k samples, far out in it: as cases, and as
        # carriers.
        values = shown(np.sort(g.normal(size=n)))
        depths = np.geomspace(k + 1, n / 4, 40).astype(int)
        sets = np.array([g.choice(depth, k, replace=False) for depth in depths])
        sets[::2] = n - 1 - sets[::2]
        kernel = kernels(values[:, None])
        observed = dcov_of_labels(kernel, sets, codes[:k]).T
        reference = brute_force(kernel, observed, batches, codes[:k])
        members = np.array([np.isin(np.arange(n), members) for members in sets])
        p = [screen(values, cases)["pvalue"].iloc[0] for cases in members]
        yield f"{kind} features; {k} cases in {n}", np.array(p), *reference, k <= 3
        p = screen(1.0 * members.T, values)["pvalue"].to_numpy()
        yield f"{k} carriers in {n}; {kind} y", p, *reference, k <= 3


def hits(options):
    print_header(
        "data", "reference", "hits", "smallest p", "least ratio", "median", "largest", "within 3x"
    )
    for name, p, reached, total, enumerated in compared_hits(options.permutations):
        usable = (reached >= (1 if enumerated else FEWEST_REACHED)) & (reached < 2e-3 * total)
        reference = reached[usable] / total
        ratios = p[usable] / reference
        print_row(
            name,
            f"{'all ' * enumerated}{total:,}",
            len(ratios),
            f"{reference.min():.0e}",
            *(f"{ratio:.2f}" for ratio in np.quantile(ratios, [0, 0.5, 1])),
            f"{np.mean(np.abs(np.log(ratios)) < np.log(3)):.0%}",
        )


def inflation(options):
    print_header("data", "runs", "inflation", "least", "largest")
    snps = read_features(DATA / "plink_t1d" / "t1d.bed")
    people = pd.read_csv(DATA / "plink_t1d" / "phenotypes.csv", dtype=str, index_col=0)
    people.index = people.index.astype(str)
    common = {"filters": gpudep.Filters(min_maf=0.05)}

    def report(name, tables):
        values = [table.attrs["inflation"] for table in tables]
        print_row(
            name, len(values), *(f"{v:.2f}" for v in (np.mean(values), min(values), max(values)))
        )

    report("plink_t1d", [screen(snps, people["cc"], **common)])
    adjusted = screen(snps, people["cc"], covariates=people[["region", "sex"]], **common)
    report("plink_t1d, with region and sex", [adjusted])

    folder = DATA / "geuvadis_chr22"
    snps = read_features(folder / "genotypes.bed")
    covariates = pd.read_csv(folder / "covariates.txt.gz", sep=" ", index_col=0).T
    genes = pd.read_csv(folder / "expression.bed.gz", sep="\t")[covariates.index].to_numpy()
    g = np.random.default_rng(0)
    shuffles = ((g.choice(genes), g.permutation(len(covariates))) for _ in range(options.runs))
    tables = (screen(snps, y[rows], covariates=covariates.to_numpy()[rows]) for y, rows in shuffles)
    report("geuvadis_chr22 shuffled, with 53 covariates", tables)


def nulls(options):
    print_header("data", "runs", "with a hit", "rate at 0.05", "at 0.001")

    def report(name, tables):
        rows = [
            (t["significant"].any(), *(np.mean(t["pvalue"].dropna() <= a) / a for a in LEVELS[:2]))
            for t in tables
        ]
        found, *levels = np.transpose(rows)
        print_row(name, len(found), int(found.sum()), *(f"{np.mean(v):.2f}" for v in levels))

    g = np.random.default_rng(0)
    genes = read_features(DATA / "pbmc4k_10x")
    x = genes.block(0, genes.n_features)
    depth = np.log1p(np.asarray(x.sum(axis=1)).ravel())
    z = (depth - depth.mean()) / depth.std()
    x = x[:, np.diff(x.indptr) > 0]
    draws = {
        "a common label that": lambda: g.random(len(z)) < expit(1.5 * z),
        "a rare label that": lambda: g.random(len(z)) < expit(1.2 * z - 3.8),
        "a number whose spread": lambda: z + np.exp(z / 2) * g.normal(size=len(z)),
    }
    for name, draw in draws.items():
        tables = (screen(x, draw(), covariates=depth) for _ in range(options.runs))
        report(f"pbmc4k_10x, {name} follows depth", tables)

    cells = anndata.read_h5ad(DATA / "papalexi_crispr" / "cells.h5ad")
    cells = cells[cells.obs["target"] == "non-targeting"].copy()
    guides = cells.obs["guide"].astype(str)
    covariates = cells.obs[["replicate"]].assign(depth=np.log(cells.obs["total_counts"]))
    tables = (screen(cells, guides == guide, covariates=covariates) for guide in guides.unique())
    report("papalexi_crispr, one non-targeting guide against the others", tables)


def main():
    commands = {command.__name__: command for command in (rates, hits, inflation, nulls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--features", type=int, default=6000)
    parser.add_argument("--only", default="", help="a regular expression for the designs' names")
    parser.add_argument("--plain", action="store_true", help="draw null features without weights")
    parser.add_argument("--permutations", type=int, default=4_000_000)
    parser.add_argument("--runs", type=int, default=6)
    options = parser.parse_args()
    commands[options.command](options)


if __name__ == "__main__":
    main()
