"""Tests of many pairs, with the false discovery rate over all of them.

A pass of float32 products keeps the pairs with a small p-value, and each phenotype's best. Some of
those then get an exact tail in float64.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from gpudep.features.matrix import InMemory
from gpudep.inference.registry import named_test
from gpudep.planning.pairs import KEPT_NULL_PAIRS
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
    scheduler = Scheduler(lambda place: replace(job, place=place), execution, client)
    if client is None:  # or else every thread would embed these for itself
        scheduler.run(lambda job, _: (job.phenotypes, job.null_phenotypes), [None], lambda *_: None)

    limit = 1.0 if keep_all else min(fdr, KEPT_NULL_PAIRS / max(windows.n_pairs, 1))
    found = _pass(job, scheduler, limit)
    # If the cut-off of Benjamini and Hochberg may lie beyond the limit, there are more hits.
    while limit < fdr and limit <= fdr * found.share_below(limit):
        limit = min(fdr, 4 * fdr * found.share_below(limit))
        found = _pass(job, scheduler, limit)

    hits = int(np.sum(log_qvalues(found.pairs["log_p"], found.n_tests) <= math.log(fdr)))
    largest_hit = 1.0 if keep_all else fdr * max(hits, 1) / max(found.n_tests, 1)
    chosen, of_tails = chosen_for_tails(found.pairs, largest_hit, regression)
    _take_exact_tails(job, scheduler, found.pairs, chosen)
    return replace(found, notes=(*tables.notes, *notes, *of_tails))


class _Block(NamedTuple):
    positions: Codes  # in their table
    coordinates: Coordinates  # in float32


class _Tile(NamedTuple):
    """What a block of features gave, against P phenotypes."""

    pairs: Pairs
    phenotypes: Codes  # (P,)
    tests: Codes  # (P,) how many features each was tested against
    null_scores: NDArray[np.float32]  # (P, draws) the largest in each window


@dataclass(frozen=True)
class _Job:
    """What the tasks share. It pickles, and each process embeds the phenotypes once."""

    x: Columns
    y: Columns
    embedder: Embedder
    windows: Windows
    seed: Seed
    on_gpu: bool
    place: Place = field(default_factory=Place)

    def _embedded(self, table: Columns, positions: Codes) -> _Block:
        coordinates = self.embedder.coordinates(table, positions, self.place)
        return _Block(positions, coordinates.in_float32())

    def _all_embedded(self, table: Columns) -> list[_Block]:
        return threads.spread(partial(self._embedded, table), table.blocks(on_gpu=self.on_gpu))

    @cached_property
    def phenotypes(self) -> list[_Block]:
        return self._all_embedded(self.y)

    @cached_property
    def null_phenotypes(self) -> list[_Block]:
        draws = self.windows.draws
        if not draws:
            return []
        values = np.random.default_rng(self.seed).normal(size=(self.y.features.n_samples, draws))
        return self._all_embedded(Columns(InMemory(values), np.zeros(draws, dtype=bool)))

    def tiles(self, features: Codes, limit: float) -> list[_Tile]:
        """Of one block of features, against each block of phenotypes that has any in a window."""
        near = [y for y in self.phenotypes if len(self.windows.reaching(features, y.positions))]
        if not near:
            return []
        if self.x is self.y:
            x = next(y for y in self.phenotypes if y.positions[0] == features[0])
        else:
            x = self._embedded(self.x, features)
        null_scores = None
        if self.null_phenotypes:
            scores = [Products(x.coordinates, y.coordinates).score for y in self.null_phenotypes]
            null_scores = self.place.xp.concat(scores, axis=1)  # (F, draws)
        return [self._tile(x, y, limit, null_scores) for y in near]

    def _tile(self, x: _Block, y: _Block, limit: float, null_scores: Array | None) -> _Tile:
        """With the pairs whose p-value may be at most `limit`, and each phenotype's best."""
        threads.stop_if_failed()
        xp = self.place.xp
        put = self.place.put
        reached = self.windows.reaching(x.positions, y.positions)
        if len(reached) < len(y.positions):
            y = _Block(y.positions[reached], y.coordinates.at(put(reached)))
        starts, stops = self.windows.runs(x.positions, y.positions)
        largest = np.empty((len(reached), 0), dtype=np.float32)
        if null_scores is not None:
            runs = map(slice, starts, stops)
            largest = to_numpy(xp.stack([xp.max(null_scores[run], axis=0) for run in runs]))

        products = Products(x.coordinates, y.coordinates)
        row = xp.arange(len(x.positions))[:, None]
        tested = (products.mean > 0) & (row >= put(starts)) & (row < put(stops))
        # The other chi-squares of the sum only add to the tail of the largest.
        kept = products.score >= (chdtri(1, limit) if limit < 1 else -math.inf)
        best = xp.argmax(xp.where(tested, products.standardised, -xp.inf), axis=0)
        kept[best, xp.arange(len(reached))] = True
        rows, columns = xp.nonzero(kept & tested)
        pairs = products.pairs(rows, columns)
        pairs["feature"] = x.positions[to_numpy(rows)]
        pairs["phenotype"] = y.positions[to_numpy(columns)]
        return _Tile(pairs, y.positions, to_numpy(xp.count_nonzero(tested, axis=0)), largest)

    def exact_tails(self, batch: tuple[Codes, Pairs]) -> NDArray[np.float64]:
        """Of pairs with one phenotype, whose features are all numbers or all labels."""
        _, pairs = batch
        x = self.embedder.coordinates(self.x, pairs["feature"], Place())
        y = self.embedder.coordinates(self.y, pairs["phenotype"][:1], Place())
        seeds = mix(mix(pairs["feature"] ^ self.seed[0]) ^ pairs["phenotype"] ^ self.seed[1])
        return exact_log_pvalues(x, y, self.embedder.regression, pairs["log_p"], seeds)


def _pass(job: _Job, scheduler: Scheduler[_Job], limit: float) -> Found:
    """The pairs whose p-value by the formula is at most `limit`, and each phenotype's best."""
    tests = np.zeros(len(job.y), dtype=np.intp)
    best_log_p = np.zeros(len(job.y))
    null_scores = np.zeros((len(job.y), job.windows.draws), dtype=np.float32)
    kept = [np.empty(0, PAIR)]

    def small_or_best(pairs: Pairs) -> Pairs:
        largest = np.maximum(best_log_p[pairs["phenotype"]], math.log(limit))
        return np.compress(pairs["log_p"] <= largest, pairs)  # a mask is slow on records

    def keep(_: Codes, tiles: list[_Tile]) -> None:
        for tile in tiles:
            own = tile.phenotypes
            tests[own] += tile.tests
            null_scores[own] = np.maximum(null_scores[own], tile.null_scores)
            np.minimum.at(best_log_p, tile.pairs["phenotype"], tile.pairs["log_p"])
            kept.append(small_or_best(tile.pairs))

    blocks = job.x.blocks(job.windows.order, on_gpu=job.on_gpu)
    scheduler.run(partial(_Job.tiles, limit=limit), blocks, keep, "blocks of features")
    pairs = small_or_best(np.concatenate(kept))
    return Found(pairs, tests, best_log_p, null_scores, job.embedder.regression)


def _take_exact_tails(job: _Job, scheduler: Scheduler[_Job], pairs: Pairs, chosen: Codes) -> None:
    """Replace the p-values of the chosen pairs."""
    chosen = chosen[np.argsort(pairs["feature"][chosen])]
    batches = []
    for members in members_of(pairs["phenotype"][chosen]):
        own = chosen[members]
        features = replace(job.x, labels=job.x.labels[pairs["feature"][own]])
        batches += [(own[block], pairs[own[block]]) for block in features.blocks()]

    def keep(batch: tuple[Codes, Pairs], log_p: NDArray[np.float64]) -> None:
        positions, _ = batch
        pairs["log_p"][positions] = log_p
        pairs["by_tail"][positions] = True

    scheduler.run(_Job.exact_tails, batches, keep, "exact tails")
