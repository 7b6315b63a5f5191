"""One step of a screen, on one block of tests.

Features of one column are sorted into levels and taken together. Sets of features, and features
under other metrics, are taken singly. Either way:

1. Count each test's samples, to see whether it can be tested.
2. Embed it, for its effect and its p-value and, with covariates or kinship, its statistic.
3. Otherwise work out the exact statistic, which is also the one that permutations use.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features, dense
from gpudep.features.tallies import tally
from gpudep.inference.registry import named_test
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.level_correlations import Compared
from gpudep.primitives.shuffle import mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.groups import Codes
from gpudep.screening.design.parts import Part
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.design.study import Study
from gpudep.screening.engine import mgc
from gpudep.screening.engine.association import Association
from gpudep.screening.engine.effects import linear_fit
from gpudep.screening.engine.embedded import KNOTS, LABEL_KNOTS, Embedded, Knotted
from gpudep.screening.engine.exact import Exact, is_norm
from gpudep.screening.engine.levels import Sorted, compared, features_at, sorted_features
from gpudep.screening.engine.permuting import Regressed, count_exceedances
from gpudep.screening.engine.records import Counts, Records, Status, set_status, were_tested
from gpudep.screening.engine.singly import Side, Single
from gpudep.screening.rounds import Step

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
        together = self._sortable(tests)
        lack_statistic = np.zeros(len(tests), dtype=bool)
        for piece in pieces or self.sorted(self.part.study.features, tests[together]):
            threads.stop_if_failed()
            positions = np.flatnonzero(together)[piece.positions]
            updated = records[positions]
            lack_statistic[positions] = self._run_sorted(step, piece, tests[positions], updated)
            records[positions] = updated
        for position, single in self._singles(tests, np.flatnonzero(~together | lack_statistic)):
            record = records[position : position + 1]
            if not together[position]:
                self._embed_single(step, single, record)
            if self._needs_exact(step) and were_tested(record)[0]:
                self._run_exactly(step, single, record)

    def _sortable(self, tests: Codes) -> NDArray[np.bool_]:
        """Missing values change the units' sizes, so with units only complete features are."""
        given = self.part.given
        if given.units is None or not is_sortable(given):
            return np.full(len(tests), is_sortable(given))
        return np.asarray(tally(given.features, tests).present[tests] == given.features.n_samples)

    def _needs_embedding(self, step: Step) -> bool:
        effects = step.kind == "describe" and self.part.study.numeric
        return self.part.is_adjusted or step.pvalues or effects

    def _needs_exact(self, step: Step) -> bool:
        return not self.part.is_adjusted and step.kind != "estimate"

    def _run_sorted(
        self, step: Step, piece: Sorted, tests: Codes, records: Records
    ) -> NDArray[np.bool_]:
        """Returns which features' exact statistics have to be worked out singly."""
        study = self.part.study
        test = named_test(study.test)
        x = compared(
            piece.levels,
            study.features.n_samples,
            kernel=study.measures[0].kernel is not None,
            labels=study.discrete,
            clip=study.units is None,
        )
        if step.kind == "describe":
            varied = np.diff(to_numpy(x.levels.row_starts[x.levels.starts]))
            set_status(
                records, Counts(piece.n, piece.n, piece.nonzero, varied), test.fewest_samples
            )
        left = were_tested(records) & self._needs_exact(step)
        tested = np.flatnonzero(were_tested(records))
        for span in threads.spans(len(tested), MOST_VALUES // self._values_per_feature(step)):
            chosen = tested[span]
            some = features_at(x, chosen)
            updated = records[chosen]
            if self._needs_embedding(step):
                self._associate(step, self._embedded(some), tests[chosen], updated)
            if self._needs_exact(step) and test.is_dcor:
                left[chosen] = self._run_together(step, some, updated)
            records[chosen] = updated
        return left

    def _values_per_feature(self, step: Step) -> int:
        n_items, n_columns = self._y.columns.shape
        if self.part.study.units is not None or (step.kind == "permute" and self.part.is_adjusted):
            return int(n_items * KNOTS)
        return int(self._y.sizes.shape[0] * max(n_columns, KNOTS))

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
        part = self.part
        seed = part.study.seed
        if step.kind == "permute":
            shuffles = Shuffles.of(len(part.y.values), seed, x.y.strata, part.phenotype.strata)
            each = 8 * x.y.embedding.stop * (shuffles.n + KNOTS * len(tests))
            statistics = Regressed.of(x, np.arange(len(tests)))
            count_exceedances(records, statistics, shuffles, step.stop, each)
            return
        association = Association(x)
        if step.kind == "describe" and part.is_adjusted:
            records["statistic"] = association.statistic()
        if step.kind == "describe" and part.study.numeric:
            fit = linear_fit(association, part.y.labels)
            records["effect"] = fit.effect * part.effect_scale
            if part.has_two_of_more_labels:  # the effect is then that of the higher one
                records["effect"] *= 2 * fit.direction - 1
            records["direction"] = fit.direction
            records["linear_pvalue"] = fit.pvalue
        if step.pvalues:
            log_p, by_tail = association.log_pvalues(mix(mix(tests ^ seed[0]) ^ seed[1]))
            log_p[records["varied"] == 1] = 0  # U-centring leaves nothing of one sample
            records["log_estimate"] = np.maximum(log_p, part.least_log_p)
            records["by_tail"] = by_tail

    def _run_together(self, step: Step, x: Compared, records: Records) -> NDArray[np.bool_]:
        """The exact statistics of sorted features. Returns which ones they could not give."""
        identity = self.place.put(np.arange(len(self.part.y.values), dtype=np.int32)[None, :])
        observed = self._exact.correlations(x, identity)[:, 0]
        if step.kind == "describe":
            records["statistic"] = observed
            return np.isnan(observed)
        known = np.flatnonzero(np.isfinite(observed))

        def statistics(chosen: Codes, index: Array) -> NDArray[np.float64]:
            return self._exact.correlations(features_at(x, known[chosen]), index)

        updated = records[known]
        count_exceedances(updated, statistics, self._side.shuffles, step.stop)
        records[known] = updated
        return np.isnan(observed)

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

    def _embed_single(self, step: Step, single: Single, record: Records) -> None:
        if not single.values.shape[1]:
            record["status"] = Status.NO_FEATURES
        elif step.kind == "describe":
            set_status(record, single.counts(), named_test(self.part.study.test).fewest_samples)
        if self._needs_embedding(step) and were_tested(record)[0]:
            self._associate(step, single.embedded(self._y), np.array([single.test]), record)

    def _run_exactly(self, step: Step, single: Single, record: Records) -> None:
        if self.part.study.test == "mgc":
            mgc.run(step, single, record)
            return
        statistic = single.statistic(min(step.stop, 999))
        if step.kind == "describe":
            record["statistic"] = statistic.observed
            return

        def statistics(chosen: Codes, index: Array) -> NDArray[np.float64]:
            return to_numpy(statistic.permuted(index))[None, :]

        shuffles = single.side.shuffles
        count_exceedances(record, statistics, shuffles, step.stop, statistic.resample_bytes)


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
    with execution.in_task() as place:
        engines.run(place, step, part, tests, records)
    return records
