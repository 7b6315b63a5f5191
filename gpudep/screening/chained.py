"""Dcor or HSIC of single numeric features: a whole block at a time, under shared permutations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES, TIE
from gpudep.nulls.resampling import Codes, Shuffles
from gpudep.nulls.splitting import upper_limit
from gpudep.nulls.tables.tails import TableTails
from gpudep.primitives.chain_sums import Chains
from gpudep.primitives.dispatch import body_for
from gpudep.primitives.shuffle import mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array
from gpudep.runtime.devices import Place
from gpudep.runtime.memory import batch_bytes
from gpudep.screening.plan import Plan
from gpudep.screening.records import Records, Status, count, were_tested
from gpudep.screening.study import FEWEST_SAMPLES
from gpudep.statistics.chains import chains_of, directions_of, distance_sums
from gpudep.statistics.kernel_chains import kernel_sums, levels_of
from gpudep.statistics.shared_sums import SharedSums

MOST_EFFECTS = 1 << 23
CACHED_VALUES = 1 << 16  # in a dense piece, when there are no permutations to share
CPU_TASK, CUDA_TASK = 0.1, 3.2  # the seconds that one core would take
CUDA_BATCH_BYTES = 256 << 20  # several threads feed the GPU at once
TRIAL = slice(1 << 41, (1 << 41) + 1)  # a resample that no null draws


def _incomplete(block: Any) -> NDArray[np.bool_]:
    if not hasattr(block, "indptr"):
        return np.asarray(~np.isfinite(block).all(axis=0))
    gaps = np.flatnonzero(~np.isfinite(block.data))
    return np.asarray(np.diff(np.searchsorted(gaps, block.indptr)) > 0)


class Chained:
    def __init__(self, plan: Plan, tests: Codes, place: Place) -> None:
        self.plan, self.study, self.tests, self.place = plan, plan.study, tests, place
        self.left = np.zeros(len(tests), dtype=bool)  # for the general route

    def _pieces(self, *, small: bool = False) -> Iterator[tuple[Codes, Any]]:
        """The block's columns in pieces that `chains_of` takes, less any that are `left`."""
        features, tests, complete = self.study.features, self.tests, self.plan.complete_only
        unbroken = tests[-1] - tests[0] < len(tests)
        block = features.block(tests[0], tests[-1] + 1) if unbroken else features.take(tests)
        if complete:
            self.left |= _incomplete(block)
        rows, most = np.flatnonzero(~self.left), len(tests)
        if features.sparse:
            heavy = 2 * np.diff(block.indptr)[rows] >= features.n_samples
            if heavy.any():
                yield rows[heavy], block[:, rows[heavy]].toarray(order="F")
            rows = rows[~heavy]
            if not (complete or np.isfinite(block.data).all()):
                most = MOST_EFFECTS // (int(self.plan.y.codes.max()) + 1)
        elif small:
            most = CACHED_VALUES // features.n_samples
        for part in threads.spans(len(rows), most):
            if len(rows) < len(tests):
                yield rows[part], block[:, rows[part]]
            else:
                yield rows[part], block if most >= len(tests) else block[:, part]

    def sums(self, x: Chains) -> Iterator[tuple[slice, SharedSums]]:
        if self.study.test == "hsic" and self.plan.axes is not None:
            return kernel_sums(x, self.plan.axes)
        return iter([(slice(None), distance_sums(x, self.plan.compared))])

    def _shuffles(self, like: Array) -> Shuffles:
        return Shuffles.of(self.plan.measured.n, self.study.seed, like, self.plan.strata)

    def permute(self, records: Records, stop: int) -> None:
        for rows, block in self._pieces(small=not stop):
            piece, x = records[rows], chains_of(block)
            if unseen := bool((piece["status"] == Status.UNSEEN).any()):
                self._describe(piece, block, x)
            for part, sums in self.sums(x):
                own, lost = piece[part], np.isnan(sums.norm)
                self.left[rows[part]] = lost & were_tested(own)
                own["open"] &= ~lost
                if unseen:
                    tested = np.flatnonzero(own["open"])
                    own["statistic"][tested] = sums.observed(self.plan.measured.n, tested)
                if stop:
                    self._permute(own, sums, stop)
            records[rows[~self.left[rows]]] = piece[~self.left[rows]]

    def _describe(self, records: Records, block: Any, x: Chains) -> None:
        absent = np.diff(x.absences)
        records["n"] = block.shape[0] - absent
        stored = np.diff(block.indptr) if hasattr(block, "indptr") else (block != 0).sum(axis=0)
        records["nonzero"] = stored - absent
        records["status"] = np.select(
            [records["n"] < FEWEST_SAMPLES[self.study.test], np.diff(x.arms[::2]) == 0],
            [Status.TOO_FEW_VALUES, Status.CONSTANT],
            Status.TESTED,
        )
        records["open"] = records["status"] == Status.TESTED
        if self.study.has_direction:
            records["direction"] = directions_of(x, self.plan.signed)

    def _permute(self, records: Records, sums: SharedSums, stop: int) -> None:
        least = sums.least(records["statistic"] - TIE)  # -infinity if the statistic is always 0
        shuffles = self._shuffles(self.place.put(least))
        if body_for(shuffles.bounds) == "cpu" and self.plan.rough is not None:
            sums = self.plan.rough.limited(sums, shuffles.batch(TRIAL))
        sums, room = sums.placed(self.place.put), batch_bytes(shuffles.bounds)
        room = min(room // 8, CUDA_BATCH_BYTES) if self.place.is_cuda else room // 4
        task = CUDA_TASK if self.place.is_cuda else CPU_TASK

        while (chosen := np.flatnonzero(records["open"] & (records["resamples"] < stop))).size:
            done = int(records["resamples"][chosen[0]])
            most = room // (4 * shuffles.n + 8 * len(chosen))
            most = min(most, int(task / sums.seconds[chosen].sum()), max(done // 4, 16))
            size = max(most // sums.grain, 1) * sums.grain
            parts = threads.spans(min(stop - done, size * threads.workers.get()), size)
            reaches = threads.spread(
                lambda batch: sums.reaches(shuffles.batch(batch), chosen, least),
                [slice(done + part.start, done + part.stop) for part in parts],
            )
            count(records, chosen, np.concatenate(reaches, axis=1), ENOUGH_EXCEEDANCES)

    def _tables(self) -> Iterator[tuple[Codes, TableTails, NDArray[np.float64]]]:
        """Rows, their tables, and their observed sums over pairs."""
        for rows, block in self._pieces():
            x, pair_sums, n = chains_of(block), np.empty(len(rows)), self.plan.measured.n
            for part, sums in self.sums(x):
                self.left[rows[part]] = np.isnan(sums.norm)
                pair_sums[part] = sums.observed(n, np.arange(len(sums.norm))) * sums.norm
            if not (kept := ~self.left[rows]).any():
                continue
            if not kept.all():
                rows, x, pair_sums = rows[kept], chains_of(block[:, kept]), pair_sums[kept]
            widths = np.zeros(len(rows))
            if self.study.test == "hsic":
                widths[:] = [levels_of(x, f, block.shape[0]).bandwidth for f in range(len(rows))]
            seeds = mix(mix(self.tests[rows] ^ self.study.seed[0]) ^ self.study.seed[1])
            yield (
                rows,
                TableTails(x, widths, self.plan.classes, self.study.strata, seeds),
                pair_sums,
            )

    def bound(self, records: Records, floor: float) -> None:
        for rows, tails, _ in self._tables():
            for feature, row in enumerate(rows):
                records["log_bound"][row] = upper_limit(partial(tails.log_tail, feature), floor)

    def estimate(self, records: Records) -> None:
        for rows, tails, pair_sums in self._tables():
            records["log_estimate"][rows] = tails.estimates(pair_sums)
