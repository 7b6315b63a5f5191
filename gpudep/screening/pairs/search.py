"""Tests of many pairs, with the false discovery rate over all of them.

A pass of float32 products keeps the pairs with a small p-value, and each phenotype's best. Some of
those then get an exact tail in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from gpudep.features.matrix import InMemory
from gpudep.inference.registry import named_test
from gpudep.primitives.shuffle import Seed, mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.groups import Codes, members_of
from gpudep.runtime.memory import reserve
from gpudep.screening.fdr import log_qvalues
from gpudep.screening.pairs.adjustment import embedder_for
from gpudep.screening.pairs.columns import Columns, TwoTables
from gpudep.screening.pairs.coordinates import RANK, Coordinates, Embedder
from gpudep.screening.pairs.exact_tails import chosen_for_tails, exact_log_pvalues
from gpudep.screening.pairs.found import Found
from gpudep.screening.pairs.products import PAIR, Pairs, Products
from gpudep.screening.pairs.windows import Windows
from gpudep.screening.scheduler import Scheduler

SECONDS_PER_VALUE = 5e-10  # for a pair and a sample on one core, for device="auto"
KEPT_NULL_PAIRS = 1 << 18  # how many the first pass keeps by chance


def search(
    tables: TwoTables,
    windows: Windows,
    fdr: float,
    seed: Seed,
    execution: Execution,
    client: Any,
    *,
    keep_all: bool = False,
) -> Found:
    """Test each phenotype against the features in its window."""
    if not named_test(tables.study.test).is_dcor:
        raise ValueError(
            f'test="{tables.study.test}" has no p-values for many pairs. Use "dcor" or "hsic", and '
            "look at the hits with gpudep.mgc"
        )
    embedder, notes = embedder_for(tables)
    regression = embedder.regression
    if client is None:
        seconds = SECONDS_PER_VALUE * windows.n_pairs * tables.x.features.n_samples
        execution = execution.settled(tables.given, seconds)
    if not execution.names_a_gpu:
        size = 4.0 * (RANK + 4) * len(regression.strata) * len(tables.y)  # of their coordinates
        reserve(size, np.empty(0), f"{len(tables.y):,} phenotypes", "Take them in batches.")
    job = _Job(tables.x, tables.y, embedder, windows, seed, execution.names_a_gpu)

    spread = Scheduler(lambda place: replace(job, place=place), execution, client).run
    if client is None:  # or else every thread would embed the same phenotypes at once
        spread(_embed, job.phenotype_blocks, lambda *_: None)
    limit = 1.0 if keep_all else min(fdr, KEPT_NULL_PAIRS / max(windows.n_pairs, 1))
    found = _pass(job, spread, limit)
    # If the cut-off of Benjamini and Hochberg may lie beyond the limit, there are more hits.
    while limit < fdr and limit <= fdr * found.share_below(limit):
        limit = min(fdr, 4 * fdr * found.share_below(limit))
        found = _pass(job, spread, limit)

    pairs = found.pairs
    hits = np.count_nonzero(log_qvalues(pairs["log_p"], found.n_tests) <= math.log(fdr))
    largest_hit = 1.0 if keep_all else fdr * max(hits, 1) / max(found.n_tests, 1)
    chosen, of_tails = chosen_for_tails(pairs, largest_hit, regression)
    _take_exact_tails(job, spread, pairs, chosen)
    return replace(found, notes=(*tables.notes, *notes, *of_tails))


class _Tile(NamedTuple):
    """What a block of features gave, against P phenotypes."""

    pairs: Pairs
    phenotypes: Codes  # (P,)
    tests: Codes  # (P,) how many features each was tested against
    null_scores: NDArray[np.float32]  # (P, draws) the largest in each window


@dataclass(frozen=True)
class _Job:
    """All that a task needs. It pickles, and each process embeds the phenotypes once."""

    x: Columns
    y: Columns
    embedder: Embedder
    windows: Windows
    seed: Seed
    on_gpu: bool
    place: Place = field(default_factory=Place)
    _kept: dict[Any, Coordinates] = field(default_factory=dict, init=False)

    @cached_property
    def phenotype_blocks(self) -> list[Codes]:
        return self.y.blocks(on_gpu=self.on_gpu)

    @cached_property
    def null_phenotypes(self) -> Columns:
        shape = self.y.features.n_samples, self.windows.draws
        values = np.random.default_rng(self.seed).normal(size=shape)
        return Columns(InMemory(values), np.zeros(self.windows.draws, dtype=bool))

    def embedded(self, table: Columns, block: Codes, place: Place) -> Coordinates:
        """Phenotypes are kept for the next block of features."""
        if table is self.x and table is not self.y:
            return self.embedder.coordinates(table, block, place).in_float32()
        key = table is self.y, block[0], str(place.device)
        if key not in self._kept:
            self._kept[key] = self.embedder.coordinates(table, block, place).in_float32()
        return self._kept[key]

    def tiles(self, features: Codes, limit: float, place: Place) -> list[_Tile]:
        """Of one block of features, against each block of phenotypes that has any in a window."""
        near = [b for b in self.phenotype_blocks if self.windows.runs(features, b).lengths.any()]
        if not near:
            return []
        x = self.embedded(self.x, features, place)
        noise = self.null_phenotypes
        null_scores = [place.xp.empty((len(features), 0), dtype=place.xp.float32)]
        for block in noise.blocks(on_gpu=self.on_gpu):
            null_scores.append(Products(x, self.embedded(noise, block, place)).score)
        joined = place.xp.concat(null_scores, axis=1)  # (F, draws)
        return [self._tile(x, features, block, limit, joined, place) for block in near]

    def _tile(
        self,
        x: Coordinates,
        features: Codes,
        phenotypes: Codes,
        limit: float,
        null_scores: Array,
        place: Place,
    ) -> _Tile:
        """With the pairs whose p-value may be at most `limit`, and each phenotype's best."""
        threads.stop_if_failed()
        xp = place.xp
        y = self.embedded(self.y, phenotypes, place)
        reached = np.flatnonzero(self.windows.runs(features, phenotypes).lengths)
        if len(reached) < len(phenotypes):
            phenotypes = phenotypes[reached]
            y = y.at(place.put(reached))
        runs = self.windows.runs(features, phenotypes)

        products = Products(x, y)
        tested = (products.mean > 0) & runs.mask(len(features), place)
        # The other chi-squares of the sum only add to the tail of the largest.
        kept = products.score >= (chdtri(1, limit) if limit < 1 else -math.inf)
        best = xp.argmax(xp.where(tested, products.standardised, -xp.inf), axis=0)
        kept[best, xp.arange(len(phenotypes))] = True
        rows, columns = xp.nonzero(kept & tested)
        pairs = products.pairs(rows, columns)
        pairs["feature"] = features[to_numpy(rows)]
        pairs["phenotype"] = phenotypes[to_numpy(columns)]
        tests = to_numpy(xp.count_nonzero(tested, axis=0))
        return _Tile(pairs, phenotypes, tests, runs.maxima(null_scores))

    def exact_tails(self, pairs: Pairs) -> NDArray[np.float64]:
        """Of pairs with one phenotype, whose features are all numbers or all labels."""
        x = self.embedder.coordinates(self.x, pairs["feature"], Place())
        y = self.embedder.coordinates(self.y, pairs["phenotype"][:1], Place())
        seeds = mix(mix(pairs["feature"] ^ self.seed[0]) ^ pairs["phenotype"] ^ self.seed[1])
        return exact_log_pvalues(x, y, self.embedder.regression, pairs["log_p"], seeds)


def _embed(job: _Job, block: Codes) -> None:
    job.embedded(job.y, block, job.place)


def _exact(job: _Job, batch: tuple[Codes, Pairs]) -> NDArray[np.float64]:
    return job.exact_tails(batch[1])


def _pass(job: _Job, spread: Callable[..., None], limit: float) -> Found:
    """The pairs whose p-value by the formula is at most `limit`, and each phenotype's best."""
    count = len(job.y)
    tests = np.zeros(count, dtype=np.intp)
    best_log_p = np.zeros(count)
    null_scores = np.zeros((count, job.windows.draws), dtype=np.float32)
    kept = [np.empty(0, PAIR)]

    def small_or_best(pairs: Pairs) -> Pairs:
        return pairs[pairs["log_p"] <= np.maximum(best_log_p[pairs["phenotype"]], math.log(limit))]

    def keep(_: Codes, tiles: list[_Tile]) -> None:
        for tile in tiles:
            own = tile.phenotypes
            tests[own] += tile.tests
            null_scores[own] = np.maximum(null_scores[own], tile.null_scores)
            np.minimum.at(best_log_p, tile.pairs["phenotype"], tile.pairs["log_p"])
            kept.append(small_or_best(tile.pairs))

    blocks = job.x.blocks(job.windows.order, on_gpu=job.on_gpu)
    spread(
        lambda job, block: job.tiles(block, limit, job.place), blocks, keep, "blocks of features"
    )
    pairs = small_or_best(np.concatenate(kept))
    return Found(pairs, tests, best_log_p, null_scores, job.embedder.regression)


def _take_exact_tails(job: _Job, spread: Callable[..., None], pairs: Pairs, chosen: Codes) -> None:
    """Replace the p-values of the chosen pairs."""
    chosen = chosen[np.argsort(pairs["feature"][chosen])]
    batches = []
    for members in members_of(pairs["phenotype"][chosen]):
        own = chosen[members]
        features = replace(job.x, labels=job.x.labels[pairs["feature"][own]])
        batches += [own[block] for block in features.blocks()]

    def keep(item: tuple[Codes, Pairs], log_p: NDArray[np.float64]) -> None:
        batch, _ = item
        pairs["log_p"][batch] = log_p
        pairs["by_tail"][batch] = True

    spread(_exact, [(batch, pairs[batch]) for batch in batches], keep, "exact tails")
