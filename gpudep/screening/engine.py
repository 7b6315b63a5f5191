"""One step of a screen, on one block of tests."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.features.tallies import tally
from gpudep.inference.registry import named_test
from gpudep.nulls.resampling import Codes, Shuffles
from gpudep.primitives.level_correlations import Compared
from gpudep.primitives.shuffle import mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Execution, Place
from gpudep.screening import mgc
from gpudep.screening.association import Association
from gpudep.screening.effects import linear_fit
from gpudep.screening.embedded import KNOTS, LABEL_KNOTS, Embedded, Knotted
from gpudep.screening.exact import Exact, is_norm
from gpudep.screening.levels import Sorted, compared, features_at, sorted_features
from gpudep.screening.parts import Part
from gpudep.screening.permuting import Regressed, count_exceedances
from gpudep.screening.phenotype import Phenotype
from gpudep.screening.records import Records, Status, were_tested
from gpudep.screening.rounds import Step
from gpudep.screening.singly import Side, Single, dense
from gpudep.screening.study import Study

MOST_VALUES = 1 << 23  # in the dense arrays of one piece: features times strata, units or samples


def is_sortable(study: Study) -> bool:
    """Whether each test is of one column, whose levels say all about it."""
    return study.groups is None and (study.discrete or is_norm(study.measures[0]))


@dataclass(frozen=True)
class Engine:
    """A part of a screen on a device. Each process makes one, and shares it between blocks."""

    part: Part
    place: Place

    @cached_property
    def _y(self) -> Phenotype:
        return self.part.phenotype.placed(self.place.put)

    @cached_property
    def _side(self) -> Side:
        return Side(self.part.study, self.place)

    @cached_property
    def _exact(self) -> Exact:
        return Exact(self._side)

    def sorted(self, features: Features, columns: Codes) -> Iterator[Sorted]:
        """Some of the study's features, or of a block that was read from them."""
        study = self.part.study
        strata = None if study.discrete or self.part.strata is None else study.strata
        return sorted_features(features, columns, strata, self.place)

    def run(
        self, step: Step, tests: Codes, records: Records, pieces: list[Sorted] | None = None
    ) -> None:
        """Update the records of `tests`. `pieces` are their features, if already sorted."""
        study = self.part.study
        singly = np.ones(len(tests), dtype=bool)
        if is_sortable(study):
            together = np.flatnonzero(~self._lacks_samples_of_units(tests))
            for piece in pieces or self.sorted(study.features, tests[together]):
                threads.stop_if_failed()
                positions = together[piece.positions]
                singly[positions] = self._run_sorted(
                    step, piece._replace(positions=positions), tests, records
                )
        for position, single in self._singles(tests, np.flatnonzero(singly)):
            self._run_single(step, single, records[position : position + 1])

    def _lacks_samples_of_units(self, tests: Codes) -> NDArray[np.bool_]:
        """Missing values change the units' sizes."""
        given = self.part.given
        if given.units is None:
            return np.zeros(len(tests), dtype=bool)
        return tally(given.features, tests).present[tests] < given.features.n_samples

    def _run_sorted(
        self, step: Step, piece: Sorted, tests: Codes, records: Records
    ) -> NDArray[np.bool_]:
        """Returns which features have to be taken singly instead."""
        study, test = self.part.study, named_test(self.part.study.test)
        n = study.features.n_samples
        kernel = study.measures[0].kernel is not None
        x = compared(
            piece.levels, n, kernel=kernel, labels=study.discrete, clip=study.units is None
        )
        own = records[piece.positions]
        if step.kind == "describe":
            varied = np.diff(to_numpy(x.levels.row_starts[x.levels.starts]))
            self._set_status(own, piece.n, piece.n, piece.nonzero, varied)
        singly = np.zeros(len(own), dtype=bool)
        usable = np.flatnonzero(were_tested(own))
        per_feature = self._y.sizes.shape[0] * self._y.columns.shape[1]
        if study.units is not None or (step.kind == "permute" and self.part.is_adjusted):
            per_feature = self._y.strata.shape[0] * KNOTS
        for span in threads.spans(len(usable), MOST_VALUES // per_feature):
            chosen = usable[span]
            some, updated = features_at(x, chosen), own[chosen]
            exact = np.zeros(len(chosen))
            if step.kind != "estimate" and not self.part.is_adjusted:
                exact = self._observed(some) if test.is_dcor else np.full(len(chosen), np.nan)
            if step.kind == "permute" and not self.part.is_adjusted:
                self._permute_exactly(some, np.isfinite(exact), updated, step.stop)
            else:
                self._associate(step, self._embedded(some), tests[piece.positions[chosen]], updated)
            if step.kind == "describe" and not self.part.is_adjusted:
                updated["statistic"] = exact
            singly[chosen] = np.isnan(exact)
            own[chosen] = updated
        records[piece.positions] = own
        return singly

    def _observed(self, x: Compared) -> NDArray[np.float64]:
        identity = self.place.put(np.arange(self._y.strata.shape[0], dtype=np.int32)[None, :])
        return self._exact.correlations(x, identity)[:, 0]

    def _permute_exactly(
        self, x: Compared, usable: NDArray[np.bool_], records: Records, stop: int
    ) -> None:
        features, updated = np.flatnonzero(usable), records[usable]

        def statistics(tests: Codes, index: Array) -> NDArray[np.float64]:
            return self._exact.correlations(features_at(x, features[tests]), index)

        count_exceedances(updated, statistics, self._side.shuffles, stop)
        records[usable] = updated

    def _embedded(self, x: Compared) -> Embedded:
        study = self.part.study
        kernel = study.discrete or study.measures[0].kernel is not None
        knotted = Knotted(x, kernel, LABEL_KNOTS if study.discrete else KNOTS, self._y)
        if study.units is None:
            return knotted
        sizes = np.bincount(study.units).astype(np.float64)
        return knotted.by_unit(self.place.put(study.units.astype(np.int32)), self.place.put(sizes))

    def _associate(self, step: Step, x: Embedded, tests: Codes, records: Records) -> None:
        """All that the embeddings give."""
        part, study = self.part, self.part.study
        if step.kind == "permute":
            shuffles = Shuffles.of(
                x.y.strata.shape[0], study.seed, x.y.strata, part.phenotype.strata
            )
            each = 8 * x.y.embedding.stop * (shuffles.n + KNOTS * len(tests))
            count_exceedances(
                records, Regressed.of(x, np.arange(len(tests))), shuffles, step.stop, each
            )
            return
        association = Association(x)
        if step.kind == "describe":
            records["statistic"] = association.statistic() if part.is_adjusted else np.nan
            if study.numeric:
                fit = linear_fit(association, study.y.labels)
                records["effect"] = fit.effect * (
                    part.copies if study.y.labels else 1 / part.copies
                )
                records["effect"] /= part.kept_effect
                records["direction"] = fit.direction
                records["linear_pvalue"] = fit.pvalue
        if step.pvalues:
            seeds = mix(mix(tests ^ study.seed[0]) ^ study.seed[1])
            log_p, by_tail = association.log_pvalues(seeds)
            log_p[records["varied"] == 1] = 0  # U-centring leaves nothing of one sample
            records["log_estimate"] = np.maximum(log_p, part.least_log_p)
            records["by_tail"] = by_tail

    def _set_status(
        self, records: Records, items: Codes, n: Codes, nonzero: Codes, varied: Codes
    ) -> None:
        records["n"] = n
        records["nonzero"] = nonzero
        records["varied"] = varied
        too_few = items < named_test(self.part.study.test).fewest_samples
        reasons = [Status.TOO_FEW_VALUES, Status.CONSTANT]
        records["status"] = np.select([too_few, varied == 0], reasons, Status.TESTED)
        records["open"] |= (records["status"] == Status.TESTED) & (records["resamples"] == 0)

    def _singles(self, tests: Codes, positions: Codes) -> Iterator[tuple[int, Single]]:
        study = self.part.given
        members = None if study.groups is None else list(study.groups.values())
        width = MOST_VALUES // study.features.n_samples if members is None else 1
        for span in threads.spans(len(positions), width):
            some = tests[positions[span]]
            values = dense(study.features.take(some if members is None else members[some[0]]))
            for column, position in enumerate(positions[span]):
                threads.stop_if_failed()
                own = values if members is not None else values[:, column, None]
                yield position, Single(self.part, int(tests[position]), own, self._side)

    def _run_single(self, step: Step, single: Single, record: Records) -> None:
        part = self.part
        embedded_already = is_sortable(part.study) and (
            part.study.units is None or single.side is self._side
        )
        if step.kind == "describe" and not embedded_already:
            values = single.values[single.rows]
            varied = (values != np.sort(values, axis=0)[(len(values) - 1) // 2 :][:1]).any(axis=1)
            counts = single.n_items, len(values), values.any(axis=1).sum(), varied.sum()
            record["open"] &= record["resamples"] > 0
            self._set_status(record, *np.array(counts)[:, None])
            if not values.shape[1]:
                record["status"], record["n"] = Status.NO_FEATURES, 0
        if not were_tested(record)[0]:
            return
        wanted = (
            step.pvalues or part.is_adjusted or (step.kind == "describe" and part.study.numeric)
        )
        if wanted and not embedded_already:
            self._associate(step, single.embedded(self._y), np.array([single.test]), record)
        if part.is_adjusted or step.kind == "estimate":
            return
        if part.study.test == "mgc":
            mgc.run(step, single, record)
            return
        statistic = single.statistic(min(step.stop, 999))
        if step.kind == "describe":
            record["statistic"] = statistic.observed
            return

        def statistics(tests: Codes, index: Array) -> NDArray[np.float64]:
            return to_numpy(statistic.permuted(index))[None, :]

        count_exceedances(
            record, statistics, single.side.shuffles, step.stop, statistic.resample_bytes
        )


@dataclass(frozen=True)
class Engines:
    """The parts of a screen, each set up once on each device that is used."""

    parts: list[Part]

    @cached_property
    def _made(self) -> dict[tuple[int, str], Engine]:
        return {}

    def on(self, place: Place, part: int) -> Engine:
        key = part, str(place.device)
        return self._made.setdefault(key, Engine(self.parts[part], place))

    def run(self, place: Place, step: Step, part: int, tests: Codes, records: Records) -> None:
        self.on(place, part).run(step, tests, records)


def run_block(
    engines: Engines, execution: Execution, step: Step, part: int, tests: Codes, records: Records
) -> Records:
    """The records of `tests` after `step`. It has no side effect, so it can be run again."""
    records = records.copy()
    # On a cluster, "auto" takes any GPU.
    with replace(execution, progress=False).running((), math.inf) as place, threads.serial_blas():
        engines.run(place, step, part, tests, records)
    return records
