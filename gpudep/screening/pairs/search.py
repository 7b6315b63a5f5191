"""Tests of all pairs of two sets of variables, with the false discovery rate over all of them.

One pass of float32 products keeps the pairs with a small p-value, and each phenotype's best. Those
that could be hits, and that few samples decide, then get an exact tail in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, stdtr

from gpudep.features.matrix import InMemory
from gpudep.inputs.wording import listing
from gpudep.primitives.shuffle import Seed, mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.groups import Codes, first_members
from gpudep.runtime.memory import reserve
from gpudep.screening.pairs.products import PAIR, Pairs, Products, exact_log_pvalues
from gpudep.screening.pairs.sides import Sides, design_of
from gpudep.screening.pairs.variables import RANK, Coordinates, Design, Variables, coordinates
from gpudep.screening.pairs.windows import DRAWS, Windows
from gpudep.screening.rounds import log_qvalues
from gpudep.screening.shards import spreader
from gpudep.screening.table import NULLS

if TYPE_CHECKING:
    import pandas as pd

SECONDS_PER_VALUE = 5e-10  # for a pair and a sample on one core, for device="auto"
KEPT_NULL_PAIRS = 1 << 18  # how many the pass keeps by chance
PROMISING = 30  # times the largest significant p-value. The formula errs on the safe side by less
# Outside these the formula is kept.
LARGE_P = math.log(0.15)
FAR_P = math.log(1e-8)
ERRORS = (0.4, 1.0)  # in log p, from which a pair gets an exact tail: the first that is affordable
TAIL_WORK = 2_000_000  # exact tails times items: about 15 s on one core
FEWEST_TAILS = 500  # that are always affordable
FEW_DEGREES = 30  # of freedom. With fewer, p-values are too coarse for the formula to be safe


@dataclass(frozen=True)
class Job:
    """It pickles, and each process embeds the phenotypes once."""

    x: Variables
    y: Variables
    design: Design
    seed: Seed
    windows: Windows | None = None
    wide: bool = False  # whether blocks are sized for a GPU
    _embedded: dict[Any, Coordinates] = field(default_factory=dict, init=False)

    def held(self, side: Variables, columns: Codes, place: Place) -> Coordinates:
        key = side is self.y, columns[0], str(place.device)
        if key not in self._embedded:
            self._embedded[key] = coordinates(side, columns, self.design, place).in_float32()
        return self._embedded[key]

    @cached_property
    def noise(self) -> Variables:
        values = np.random.default_rng(self.seed).normal(size=(self.y.features.n_samples, DRAWS))
        return Variables(InMemory(values), np.zeros(DRAWS, dtype=bool))


class Found(NamedTuple):
    """By some features, for the phenotypes that they were tested against."""

    pairs: Pairs
    phenotypes: Codes
    tests: Codes  # for each of those
    null_scores: NDArray[np.float32]  # (those, DRAWS or 0): the largest in each window


def _embed(job: Job, execution: Execution, columns: Codes) -> None:
    with execution.in_task() as place:
        job.held(job.y, columns, place)


def _first_pass(job: Job, execution: Execution, features: Codes, level: float) -> list[Found]:
    with execution.in_task() as place:
        blocks = job.y.blocks(job.wide)
        if job.x is job.y:
            start = [block[0] for block in blocks].index(features[0])
            x = job.held(job.y, features, place)
            return [_tile(job, x, features, block, level, place) for block in blocks[start:]]
        if job.windows is not None:
            blocks = [block for block in blocks if job.windows.runs(features, block)[1].any()]
        if not blocks:
            return []
        x = coordinates(job.x, features, job.design, place).in_float32()
        scores = None
        if job.windows is not None:
            noise = [job.held(job.noise, block, place) for block in job.noise.blocks(job.wide)]
            scores = place.xp.concat([Products(x, y).score for y in noise], axis=1)
        return [_tile(job, x, features, block, level, place, scores) for block in blocks]


def _tile(
    job: Job,
    x: Coordinates,
    features: Codes,
    phenotypes: Codes,
    level: float,
    place: Place,
    null_scores: Array = None,
) -> Found:
    """The pairs whose p-value may be at most `level`, and each phenotype's best."""
    threads.stop_if_failed()
    xp = place.xp
    y = job.held(job.y, phenotypes, place)
    wanted: Any = True
    largest = np.empty((len(phenotypes), 0), dtype=np.float32)
    if job.x is job.y and features[0] == phenotypes[0]:
        wanted = place.put(features[:, None] < phenotypes)
    if job.windows is not None:
        starts, lengths = job.windows.runs(features, phenotypes)
        reached = np.flatnonzero(lengths)
        phenotypes = phenotypes[reached]
        y = y.at(place.put(reached))
        runs = [slice(starts[window], starts[window] + lengths[window]) for window in reached]
        largest = to_numpy(xp.stack([xp.max(null_scores[run], axis=0) for run in runs]))
        distances = job.windows.distances(features[:, None], phenotypes)
        wanted = place.put(np.abs(distances) <= job.windows.width)

    products = Products(x, y)
    tested = (products.mean > 0) & wanted
    # The other chi-squares of the sum only add to the tail of the largest.
    kept = products.score >= (chdtri(1, level) if level < 1 else -math.inf)
    best = xp.argmax(xp.where(tested, products.standardised, -xp.inf), axis=0)
    kept[best, xp.arange(len(phenotypes))] = True
    rows, columns = xp.nonzero(kept & tested)
    pairs = products.pairs(rows, columns)
    pairs["feature"] = features[to_numpy(rows)]
    pairs["phenotype"] = phenotypes[to_numpy(columns)]
    return Found(pairs, phenotypes, to_numpy(xp.count_nonzero(tested, axis=0)), largest)


def _exact_tails(job: Job, execution: Execution, pairs: Pairs) -> NDArray[np.float64]:
    """Of pairs with one phenotype, whose features are all numbers or all labels."""
    with threads.serial_blas():
        x = coordinates(job.x, pairs["feature"], job.design, Place())
        y = coordinates(job.y, pairs["phenotype"][:1], job.design, Place())
        seeds = mix(mix(pairs["feature"] ^ job.seed[0]) ^ pairs["phenotype"] ^ job.seed[1])
        return exact_log_pvalues(Products(x, y), job.design.regression, pairs["log_p"], seeds)


def firsts(pairs: Pairs) -> Codes:
    """The position of each phenotype's best pair. Ties go to the earlier feature."""
    least = np.full(pairs["phenotype"].max(initial=0) + 1, np.inf)
    np.minimum.at(least, pairs["phenotype"], pairs["log_p"])
    ties = np.flatnonzero(pairs["log_p"] == least[pairs["phenotype"]])
    ties = ties[np.argsort(pairs["feature"][ties])]
    return np.asarray(ties[first_members(pairs["phenotype"][ties])])


class Search:
    """Runs a job. `pairs` then holds the hits, each phenotype's best, and some others."""

    def __init__(
        self, sides: Sides, fdr: float, seed: Seed, windows: Windows | None = None
    ) -> None:
        design, self.notes = design_of(sides)
        self.job = Job(sides.x, sides.y, design, seed, windows)
        self.fdr = fdr
        self.filtered = sides.filtered
        count = sides.x.features.n_features
        size = sides.y.features.n_features
        self.order = np.arange(count)  # in which the features are read
        self.most_tests = math.comb(count, 2) if sides.x is sides.y else count * size
        if windows is not None:
            self.order = np.argsort(windows.places, kind="stable")
            self.most_tests = int(windows.runs(self.order, np.arange(size))[1].sum())

    def run(
        self, inputs: tuple[Any, ...], execution: Execution, client: Any, *, keep_all: bool = False
    ) -> None:
        job = self.job
        fdr = self.fdr
        if client is None:
            seconds = SECONDS_PER_VALUE * self.most_tests * job.x.features.n_samples
            execution = execution.settled(inputs, seconds)
        on_cuda = execution.names_a_gpu
        if not on_cuda:
            size = job.y.features.n_features
            each = 4.0 * (RANK + 4) * len(job.design.regression.strata)
            reserve(each * size, np.empty(0), f"{size:,} phenotypes", "Take them in batches.")
        job = self.job = replace(job, wide=on_cuda)
        level = 1.0 if keep_all else min(fdr, KEPT_NULL_PAIRS / max(self.most_tests, 1))
        with spreader(job, execution, client) as spread:
            if client is None:
                spread(_embed, job.y.blocks(job.wide), lambda b: (b,), lambda *_: None, None)
            while True:
                self._pass(spread, job.x.blocks(job.wide, self.order), level)
                reach = fdr * np.count_nonzero(self.pairs["log_p"] <= math.log(level))
                reach /= max(self.tests.sum(), 1)
                if level >= fdr or reach < level:
                    break
                level = min(fdr, 4 * reach)  # all that were kept are hits, so there are more
            self.best = self.pairs[firsts(self.pairs)]  # by the formula
            self._refine(spread, keep_all)

    def _pass(self, spread: Callable[..., None], blocks: list[Codes], level: float) -> None:
        size = self.job.y.features.n_features
        self.tests = np.zeros(size, dtype=np.intp)
        self.null_scores = np.zeros((size, 0 if self.job.windows is None else DRAWS), np.float32)
        least = np.zeros(size)  # log p, so far
        parts = [np.empty(0, PAIR)]

        def keep(_: Codes, tiles: list[Found]) -> None:
            for pairs, phenotypes, tests, null_scores in tiles:
                self.tests[phenotypes] += tests
                self.null_scores[phenotypes] = np.maximum(self.null_scores[phenotypes], null_scores)
                np.minimum.at(least, pairs["phenotype"], pairs["log_p"])
                parts.append(
                    pairs[pairs["log_p"] <= np.maximum(least, math.log(level))[pairs["phenotype"]]]
                )

        spread(_first_pass, blocks, lambda block: (block, level), keep, "blocks of features")
        pairs = np.concatenate(parts)
        self.pairs = pairs[pairs["log_p"] <= np.maximum(least, math.log(level))[pairs["phenotype"]]]

    def _refine(self, spread: Callable[..., None], keep_all: bool) -> None:
        pairs = self.pairs
        job = self.job
        log_p = pairs["log_p"]
        tests = max(int(self.tests.sum()), 1)
        hits = int(np.sum(log_qvalues(log_p, tests) <= math.log(self.fdr)))
        promising = keep_all | (log_p < math.log(PROMISING * self.fdr * max(hits, 1) / tests))
        promising &= (log_p > FAR_P) & (log_p < LARGE_P)
        regression = job.design.regression
        most = max(TAIL_WORK / (len(regression.strata) + 100), FEWEST_TAILS)
        for error in ERRORS:
            chosen = np.flatnonzero(promising & (pairs["error"] > error))
            if len(chosen) <= most or regression.degrees < FEW_DEGREES:
                break
        else:  # hits are then so many that erring on the safe side loses few of them
            self.notes.append(
                f"Few samples decide {len(chosen):,} pairs, which is too many for exact tails. "
                "Their p-values may be several times too large."
            )
            return
        chosen = chosen[np.lexsort((pairs["feature"][chosen], pairs["phenotype"][chosen]))]
        batches = []
        for own in np.split(chosen, np.flatnonzero(np.diff(pairs["phenotype"][chosen])) + 1):
            part = replace(job.x, labels=job.x.labels[pairs["feature"][own]])
            batches += [own[block] for block in part.blocks()]

        def keep(batch: Codes, exact: NDArray[np.float64]) -> None:
            pairs["log_p"][batch] = exact
            pairs["by_tail"][batch] = True

        spread(_exact_tails, batches, lambda batch: (pairs[batch],), keep, "exact tails")

    def table(self, also: Any) -> tuple["pd.DataFrame", Pairs]:
        """The columns that describe the tests of the hits and of `also`, strongest first."""
        import pandas as pd

        qvalues = np.exp(log_qvalues(self.pairs["log_p"], int(self.tests.sum())))
        listed = qvalues <= self.fdr
        listed[also] = True
        rows = np.flatnonzero(listed)
        rows = rows[
            np.lexsort([self.pairs[key][rows] for key in ("phenotype", "feature", "log_p")])
        ]
        pairs = self.pairs[rows]
        regression = self.job.design.regression
        degrees = np.maximum(regression.degrees - 1 - (len(regression.strata) - pairs["n"]), 1)
        squared = np.minimum(pairs["correlation"].astype(np.float64) ** 2, 1 - 1e-7)
        table = pd.DataFrame(
            {
                "statistic": pairs["statistic"].astype(np.float64),
                "pvalue": np.exp(pairs["log_p"]),
                "neg_log10_p": 0.0 - pairs["log_p"] / math.log(10),
                "qvalue": qvalues[rows],
                "significant": qvalues[rows] <= self.fdr,
                "n": pairs["n"].astype(np.int64),
                "null": pd.Categorical.from_codes(2 - pairs["by_tail"], pd.Index(NULLS)),
                "effect": pairs["effect"],
                "linear_pvalue": 2 * stdtr(degrees, -np.sqrt(degrees * squared / (1 - squared))),
            }
        )
        notes = self.notes + self._untested()
        table.attrs.update(n_tests=int(self.tests.sum()), notes=notes, filtered=self.filtered)
        return table, pairs

    def _untested(self) -> list[str]:
        untested = self.tests == 0
        if self.job.x is self.job.y:  # a pair is counted for its later variable alone
            untested[self.pairs["feature"]] = False
        names = self.job.y.features.names[untested]
        note = f"Nearly constant, or with nothing to be tested against: {listing(names)}."
        return [f"{note} That leaves {len(names):,} untested."] if len(names) else []
