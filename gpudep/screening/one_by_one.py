"""Any test, metric and design: each feature or set goes through the two-variable statistic."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.units import between_units
from gpudep.inputs.conversion import as_sample, distinct_rows
from gpudep.inputs.samples import samples_at
from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES, TIE, Permutable
from gpudep.nulls.resampling import Codes, Shuffles, first_members
from gpudep.nulls.splitting import Population
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Place
from gpudep.runtime.memory import batch_bytes
from gpudep.screening.plan import Plan
from gpudep.screening.populations import PopulationTails
from gpudep.screening.records import Records, Status, count
from gpudep.screening.study import FEWEST_SAMPLES
from gpudep.statistics.chains import chains_of, directions_of
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.mgc.exact import FromPairs, FromTable, graph_correlation

SHARED_SHUFFLE_BYTES = 64 << 20
BATCH_SECONDS = 0.1


class Side(NamedTuple):
    """y on some samples, with one point per unit if there are units."""

    y: Dissimilarity
    units: Array | None
    strata: Codes | None
    shuffles: Shuffles


def dense(block: Any) -> NDArray[np.float64]:
    return np.asarray(block.toarray() if hasattr(block, "indptr") else block, dtype=np.float64)


class OneByOne(PopulationTails):
    def __init__(self, plan: Plan, tests: Codes, place: Place) -> None:
        self.plan, self.study, self.tests, self.place = plan, plan.study, tests, place
        self._names = plan.study.names
        self._drawn: dict[tuple[int, int], Array] = {}

    def _values(self) -> Iterator[tuple[int, NDArray[np.float64]]]:
        """Each test's row and its (n, features) values."""
        study = self.study
        if study.groups is None:
            block = study.features.take(self.tests)
            for part in threads.spans(len(self.tests), (1 << 20) // block.shape[0]):
                yield from enumerate(dense(block[:, part]).T[:, :, None], part.start)
        else:
            members = list(study.groups.values())
            for row, test in enumerate(self.tests):
                yield row, dense(study.features.take(members[test]))

    def _side(self, present: NDArray[np.bool_]) -> Side:
        study = self.study
        y, units = samples_at(study.y, np.flatnonzero(present)), None
        strata = None if study.strata is None else study.strata[present]
        if study.units is not None:
            codes = distinct_rows(study.units[present, None].astype(np.float64))[1]
            first, units = first_members(codes), self.place.put(codes.astype(np.int32))
            y, strata = samples_at(y, first), None if strata is None else strata[first]
        measured = study.measures[1].of(replace(y, values=self.place.put(y.values)))
        return Side(
            measured, units, strata, Shuffles.of(measured.n, study.seed, measured.points, strata)
        )

    @cached_property
    def _whole_side(self) -> Side:
        return self._side(np.ones(self.study.features.n_samples, dtype=bool))

    def _prepare(
        self, row: int, values: NDArray[np.float64], resamples: int
    ) -> tuple[Permutable, Side]:
        study, present = self.study, np.asarray(np.isfinite(values).all(axis=1))
        side = self._whole_side if present.all() else self._side(present)
        discrete = study.features.discrete or study.measures[0].discrete
        name = self._names[self.tests[row]]
        name = f"{'feature' if study.groups is None else 'group'} {str(name)!r}"
        sample = as_sample(values[present], name, discrete=discrete)
        x = study.measures[0].of(replace(sample, values=self.place.put(sample.values)))
        if study.test == "mgc":
            return graph_correlation(x, side.y), side
        if side.units is not None:
            x = between_units(x, to_numpy(side.units))
        return DistanceCovariance(x, side.y, resamples=resamples), side

    def permute(self, records: Records, stop: int) -> None:
        for row, values in self._values():
            record = records[row : row + 1]
            unseen = record["status"][0] == Status.UNSEEN
            if unseen and not self._check(record, values):
                continue
            statistic, side = self._prepare(row, values, min(stop, 999))
            if unseen:
                record["statistic"], record["open"] = statistic.observed, True
                if isinstance(statistic, FromPairs | FromTable):
                    record["scale"] = statistic.local_map.optimal_scale
            self._permute(record, statistic, side, stop)

    def _check(self, record: Records, values: NDArray[np.float64]) -> bool:
        """Describe the values, and say whether they can be tested."""
        column, values = values, values[np.isfinite(values).all(axis=1)]
        record["n"], record["nonzero"] = len(values), np.count_nonzero(values.any(axis=1))
        if not values.shape[1]:
            record["status"], record["n"] = Status.NO_FEATURES, 0
        elif len(values) < FEWEST_SAMPLES[self.study.test]:
            record["status"] = Status.TOO_FEW_VALUES
        elif (values == values[0]).all():
            record["status"] = Status.CONSTANT
        else:
            record["status"] = Status.TESTED
            if self.study.has_direction:
                record["direction"] = directions_of(chains_of(column), self.plan.signed)
        return bool(record["status"][0] == Status.TESTED)

    def _shuffled(self, side: Side, resamples: slice) -> Array:
        """Complete features all take the same permutations, so the first ones are kept."""
        if side is not self._whole_side:
            return side.shuffles.batch(resamples)
        key = resamples.start, resamples.stop
        if (index := self._drawn.get(key)) is None:
            index = side.shuffles.batch(resamples)
            held = sum(stop - start for start, stop in list(self._drawn))
            if 4 * side.y.n * held < SHARED_SHUFFLE_BYTES:
                self._drawn[key] = index
        return index

    def _permute(self, record: Records, statistic: Permutable, side: Side, stop: int) -> None:
        most = batch_bytes(side.y.points) // (statistic.resample_bytes + 16 * side.y.n)
        if not self.place.is_cuda:
            most = min(most, int(BATCH_SECONDS / max(statistic.resample_seconds, 1e-9)))
        while record["open"][0] and (done := int(record["resamples"][0])) < stop:
            parts = threads.spans(
                min(stop - done, max(64, done)), 1 << max(most, 1).bit_length() - 1
            )
            batches = [slice(done + part.start, done + part.stop) for part in parts]
            drawn = threads.spread(
                lambda batch: to_numpy(statistic.permuted(self._shuffled(side, batch))),
                batches[: 4 * threads.workers.get()],
            )
            reaches = np.concatenate(drawn) >= statistic.observed - TIE
            count(record, [0], reaches[None, :], ENOUGH_EXCEEDANCES)

    def _populations(self) -> Iterator[tuple[int, Population]]:
        for row, values in self._values():
            statistic, side = self._prepare(row, values, 9999)
            values = values[np.isfinite(values).all(axis=1)]
            weighty = (values != np.median(values, axis=0)).any(axis=1)
            movers = np.flatnonzero(weighty) if side.units is None else np.arange(side.y.n)
            seed = (*self.study.seed, int(self.tests[row]))
            x = distinct_rows(values)[1] if side.units is None else movers
            y, design = to_numpy(side.y.distinct.codes), (side.shuffles, side.strata)
            yield row, Population(statistic, *design, x, y, movers, seed)
