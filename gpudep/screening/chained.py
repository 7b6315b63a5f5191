"""Dcor of single numeric features: a whole block at a time, under shared permutations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpudep.geometry.metrics import ALIASES
from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES, TIE
from gpudep.nulls.resampling import Codes, Shuffles
from gpudep.nulls.splitting import upper_limit
from gpudep.nulls.tables.binning import classes_of
from gpudep.nulls.tables.tails import TableTails
from gpudep.primitives.chain_sums import Chains, Phenotype, chain_sums
from gpudep.primitives.shuffle import mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.devices import Place
from gpudep.runtime.memory import batch_bytes
from gpudep.screening.records import Records, Status, count
from gpudep.screening.study import FEWEST_SAMPLES, Study
from gpudep.statistics.chains import Margins, chains_of, margins_of, phenotype_of

NORMS = ("euclidean", "cityblock", "chebyshev")  # which agree on one column
MOST_FOR_A_MATRIX = 4096  # labels, or samples if y's distances have to be stored
MOST_EFFECTS = 1 << 23
CACHED_VALUES = 1 << 16  # in a dense piece, when there are no permutations to share
ROUNDING = 1e-13  # of a chain sum, as a share of its weight
FAR = 1e5  # times the usual distance from the median
LANES = 64
# Samples x resamples in one task, for labels. Any other y costs 100 times as much.
CPU_TASK, CUDA_TASK = 1 << 30, 1 << 35
CUDA_BATCH_BYTES = 256 << 20  # several threads feed the GPU at once


def _has_far_samples(y: Any) -> bool:
    """Whether two samples lie so far out that a feature that lacks one would lose every digit."""
    reach = np.abs(y - np.median(y, axis=0)).max(axis=1)
    reach = np.sort(reach[reach > 0])
    return len(reach) > 2 and bool(reach[-2] / FAR > reach[(len(reach) - 2) // 2])


def applies(study: Study) -> bool:
    x, y = (
        ALIASES.get(m.metric, m.metric) if isinstance(m.metric, str) else "" for m in study.measures
    )
    n, columns = study.y.values.shape
    storable = columns > 1 and n <= MOST_FOR_A_MATRIX and y not in ("", "seuclidean", "mahalanobis")
    plain = study.test == "dcor" and study.numeric and study.units is None and x in NORMS
    few_labels = study.y.labels and study.y.values.max() < MOST_FOR_A_MATRIX
    if not plain or study.y.labels:
        return plain and few_labels
    return ((columns == 1 and y in NORMS) or storable) and not _has_far_samples(study.y.values)


class Chained:
    def __init__(self, study: Study, tests: Codes, place: Place) -> None:
        self.study, self.tests, self.place = study, tests, place
        self.y = phenotype_of(study.measures[1].of(study.y))
        self.two_numbers = len(self.y.line) == 2  # such as cases and controls coded 0 and 1
        if self.two_numbers:
            self.y = self.y._replace(line=self.y.line[:0])
        self.labels = not (len(self.y.line) or len(self.y.matrix))

    def _pieces(self, *, small: bool = False) -> Iterator[tuple[Codes, Any]]:
        """The block's columns, in pieces that `chains_of` takes."""
        features, tests = self.study.features, self.tests
        unbroken = tests[-1] - tests[0] < len(tests)
        block = features.block(tests[0], tests[-1] + 1) if unbroken else features.take(tests)
        if not features.sparse:
            width = CACHED_VALUES // features.n_samples if small else len(tests)
            for part in threads.spans(len(tests), width):
                yield np.arange(part.start, part.stop), block[:, part]
            return
        heavy = 2 * np.diff(block.indptr) >= features.n_samples
        if heavy.any():
            yield np.flatnonzero(heavy), block[:, heavy].toarray(order="F")
        light, complete = np.flatnonzero(~heavy), np.isfinite(block.data).all()
        most = len(light) if complete else MOST_EFFECTS // (int(self.y.codes.max()) + 1)
        for part in threads.spans(len(light), most):
            yield light[part], block if len(light[part]) == len(tests) else block[:, light[part]]

    def permute(self, records: Records, stop: int) -> None:
        for rows, block in self._pieces(small=not stop):
            own, x = records[rows], chains_of(block)
            unseen = bool((own["status"] == Status.UNSEEN).any())
            margins = margins_of(x, self.y, directions=unseen)
            if unseen:
                self._describe(own, block, x, margins)
            if stop:
                self._permute(own, x, margins, stop)
            records[rows] = own

    def _describe(self, records: Records, block: Any, x: Chains, margins: Margins) -> None:
        n = block.shape[0]
        stored = np.diff(block.indptr) if hasattr(block, "indptr") else (block != 0).sum(axis=0)
        records["n"], records["nonzero"] = margins.n, stored - (n - margins.n)
        records["status"] = np.select(
            [margins.n < FEWEST_SAMPLES["dcor"], np.diff(x.arms[::2]) == 0],
            [Status.TOO_FEW_VALUES, Status.CONSTANT],
            Status.TESTED,
        )
        records["open"] = records["status"] == Status.TESTED
        records["direction"] = 2 * margins.direction - 1 if self.two_numbers else margins.direction
        tested, same = np.flatnonzero(records["open"]), np.arange(n, dtype=np.int32)[None, :]
        sums = chain_sums(same, x, self.y, margins.effects, tested)[:, 0]
        records["statistic"][tested] = (sums / margins.norm[tested] + 0.0).clip(-1, 1)

    def _permute(self, records: Records, x: Chains, margins: Margins, stop: int) -> None:
        put, n = self.place.put, len(self.y.codes)
        least = records["statistic"] - TIE - ROUNDING * margins.weight / margins.norm
        least = least * margins.norm  # -infinity if the statistic is always 0
        sizes = np.diff(x.levels[x.arms[::2]]) + 32 * np.diff(x.absences) + 32
        placed = Chains(*map(put, x)), Phenotype(*map(put, self.y)), put(margins.effects)
        shuffles = Shuffles.of(n, self.study.seed, placed[2], self.study.strata)
        room = batch_bytes(placed[2])
        room = min(room // 8, CUDA_BATCH_BYTES) if self.place.is_cuda else room // 4
        budget = (CUDA_TASK if self.place.is_cuda else CPU_TASK) // (1 if self.labels else 100)

        while (chosen := np.flatnonzero(records["open"] & (records["resamples"] < stop))).size:
            done = int(records["resamples"][chosen[0]])
            most = min(room // (4 * n + 8 * len(chosen)), budget // int(sizes[chosen].sum()))
            grain = LANES if self.labels else 1
            size = max(grain, min(most, max(done // 4, 16)) // grain * grain)
            parts = threads.spans(min(stop - done, size * threads.workers.get()), size)
            batches = [slice(done + part.start, done + part.stop) for part in parts]
            arguments, limits = (*placed, put(chosen)), put(least[chosen, None])
            reaches = threads.spread(
                lambda batch: to_numpy(chain_sums(shuffles.batch(batch), *arguments) >= limits),  # noqa: B023
                batches,
            )
            count(records, chosen, np.concatenate(reaches, axis=1), ENOUGH_EXCEEDANCES)

    def _tables(self) -> Iterator[tuple[Codes, TableTails]]:
        classes = classes_of(self.y)
        for rows, block in self._pieces():
            seeds = mix(mix(self.tests[rows] ^ self.study.seed[0]) ^ self.study.seed[1])
            yield rows, TableTails(chains_of(block), classes, self.study.strata, seeds)

    def bound(self, records: Records, floor: float) -> None:
        for rows, tails in self._tables():
            for feature, row in enumerate(rows):
                records["log_bound"][row] = upper_limit(partial(tails.log_tail, feature), floor)

    def estimate(self, records: Records) -> None:
        for rows, tails in self._tables():
            records["log_estimate"][rows] = tails.estimates()
