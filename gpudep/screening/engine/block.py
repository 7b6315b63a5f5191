"""One step of a screen, on one block of tests.

Features of one column are sorted into levels and taken together. Sets of features, and features
under other metrics, are taken singly. Either way:

1. Count each test's samples, to see whether it can be tested.
2. Embed it, for its effect and its p-value and, with covariates or kinship, its statistic.
3. Otherwise work out the exact statistic, which is also the one that permutations use.

`rows` are positions in the block.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features, dense
from gpudep.features.tallies import tally
from gpudep.inference.registry import named_test
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.level_correlations import Compared
from gpudep.primitives.shuffle import mix
from gpudep.runtime import threads
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes
from gpudep.screening.design.parts import Part
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.design.study import Study
from gpudep.screening.engine import mgc
from gpudep.screening.engine.association import Association
from gpudep.screening.engine.comparison import compared
from gpudep.screening.engine.effects import linear_fit
from gpudep.screening.engine.embedded import Embedded
from gpudep.screening.engine.exact import Exact, is_norm
from gpudep.screening.engine.knots import KNOTS, knots_of
from gpudep.screening.engine.knotted import knotted
from gpudep.screening.engine.levels import Piece, sorted_features
from gpudep.screening.engine.permuting import count_exceedances, count_for_one
from gpudep.screening.engine.prepared_y import PreparedY
from gpudep.screening.engine.records import Records, Status, Step, set_status, were_tested
from gpudep.screening.engine.regressed import regressed_statistics
from gpudep.screening.engine.singly import Single

# In the dense arrays of the features that are taken at once. It is fixed, since they round as one.
MOST_VALUES = 1 << 23


class Block(NamedTuple):
    step: Step
    tests: Codes  # positions in the table
    records: Records  # of those tests


def has_levels(study: Study) -> bool:
    """Whether each test is of one column, whose levels say all about it."""
    return study.groups is None and (study.discrete or is_norm(study.measures[0]))


@dataclass(frozen=True)
class Engine:
    """A part of a screen on a device. Each process makes one, and shares it between blocks."""

    part: Part
    place: Place

    @cached_property
    def _phenotype(self) -> Phenotype:
        return self.part.phenotype.placed(self.place.put)

    @cached_property
    def _y(self) -> PreparedY:
        return PreparedY(self.part.study, self.place)

    @cached_property
    def _exact(self) -> Exact:
        return Exact(self._y)

    def run(self, block: Block, pieces: Iterable[Piece] | None = None) -> None:
        """Update the block's records. `pieces` are its features, if they are sorted already."""
        together = self._taken_together(block.tests)
        rows = np.flatnonzero(together)
        for piece in pieces or self.sorted(self.part.study.features, block.tests[rows]):
            threads.stop_if_failed()
            self._run_piece(block, rows[piece.positions], piece)
        for row, single in self._singles(block, np.flatnonzero(~together)):
            self._run_single(block, row, single)

    def sorted(self, features: Features, columns: Codes) -> Iterator[Piece]:
        """Some of the study's features, or of a block that was read from them."""
        study = self.part.study
        strata = None if study.discrete or study.items.strata is None else study.strata
        return sorted_features(features, columns, strata, self.place)

    def _taken_together(self, tests: Codes) -> NDArray[np.bool_]:
        """Missing values change the units' sizes, so with units only complete features are."""
        given = self.part.given
        if given.units is None or not has_levels(given):
            return np.full(len(tests), has_levels(given))
        return np.asarray(tally(given.features, tests).present[tests] == given.features.n_samples)

    def _singles(self, block: Block, rows: Codes) -> Iterator[tuple[Codes, Single]]:
        """Each of the rows as an array of one, and its test."""
        study = self.part.given
        members = None if study.groups is None else list(study.groups.values())
        width = MOST_VALUES // study.features.n_samples if members is None else 1
        for span in threads.spans(len(rows), width):
            tests = block.tests[rows[span]]
            values = dense(study.features.take(tests if members is None else members[tests[0]]))
            for row, test, own in zip(
                rows[span], tests, np.hsplit(values, len(tests)), strict=True
            ):
                threads.stop_if_failed()
                yield np.array([row]), Single(self.part, int(test), own, self._y)

    def _needs_embedding(self, step: Step) -> bool:
        has_effects = step.describe and self.part.study.numeric
        return self.part.is_adjusted or step.estimate or has_effects

    def _needs_exact(self, step: Step) -> bool:
        return not self.part.is_adjusted and (step.describe or step.stop > 0)

    def _run_piece(self, block: Block, rows: Codes, piece: Piece) -> None:
        study = self.part.study
        if block.step.describe:
            set_status(block.records, rows, piece.counts(), named_test(study.test).fewest_samples)
        tested = np.flatnonzero(were_tested(block.records)[rows])
        kernel = study.measures[0].kernel is not None
        for span in threads.spans(len(tested), self._most_features(block.step)):
            levels = piece.levels.take(tested[span])
            n = study.features.n_samples
            x = compared(levels, n, kernel=kernel, labels=study.discrete, clip=study.units is None)
            if self._needs_embedding(block.step):
                knots = knots_of(x, kernel=kernel, labels=study.discrete)
                embedded = knotted(knots, self._phenotype, study.units)
                self._use_embedding(block, rows[tested[span]], embedded)
            if self._needs_exact(block.step):
                self._use_levels(block, rows[tested[span]], x)

    def _most_features(self, step: Step) -> int:
        n_items, n_columns = self._phenotype.columns.shape
        if self.part.study.units is not None or (step.stop and self.part.is_adjusted):
            return int(MOST_VALUES // (n_items * KNOTS))
        return int(MOST_VALUES // (self._phenotype.sizes.shape[0] * max(n_columns, KNOTS)))

    def _run_single(self, block: Block, row: Codes, single: Single) -> None:
        if not single.values.shape[1]:
            block.records["status"][row] = Status.NO_FEATURES
        elif block.step.describe:
            fewest = named_test(self.part.study.test).fewest_samples
            set_status(block.records, row, single.counts(), fewest)
        if not were_tested(block.records[row]).all():
            return
        if self._needs_embedding(block.step):
            self._use_embedding(block, row, single.embedded(self._phenotype))
        if self._needs_exact(block.step):
            self._use_single(block, row, single)

    def _use_embedding(self, block: Block, rows: Codes, x: Embedded) -> None:
        part = self.part
        step, tests, records = block
        seed = part.study.seed
        if step.stop and part.is_adjusted:
            strata = x.y.regression.strata
            shuffles = Shuffles.of(len(strata), seed, x.y.columns, strata)
            count_exceedances(records, rows, regressed_statistics(x), shuffles, step.stop)
        association = Association(x)
        if step.describe and part.is_adjusted:
            records["statistic"][rows] = association.statistic()
        if step.describe and part.study.numeric:
            fit = linear_fit(association, part.y.labels)
            records["effect"][rows] = fit.effect * part.effect_scale
            if part.has_two_of_more_labels:  # the effect is then that of the higher one
                records["effect"][rows] *= 2 * fit.direction - 1
            records["direction"][rows] = fit.direction
            records["linear_pvalue"][rows] = fit.pvalue
        if step.estimate:
            log_p, by_tail = association.log_pvalues(mix(mix(tests[rows] ^ seed[0]) ^ seed[1]))
            log_p[records["varied"][rows] == 1] = 0  # U-centring leaves nothing of one sample
            records["log_estimate"][rows] = np.maximum(log_p, part.least_log_p)
            records["by_tail"][rows] = by_tail

    def _use_levels(self, block: Block, rows: Codes, x: Compared) -> None:
        """The exact statistics. Those that the levels cannot give are worked out singly."""
        step, _, records = block
        if named_test(self.part.study.test).is_dcor:
            statistics = self._exact.statistics(x)
            if step.describe:
                records["statistic"][rows] = statistics.observed
            if step.stop:
                count_exceedances(records, rows, statistics, self._y.shuffles, step.stop)
            rows = rows[np.isnan(statistics.observed)]
        for row, single in self._singles(block, rows):
            self._use_single(block, row, single)

    def _use_single(self, block: Block, row: Codes, single: Single) -> None:
        """The exact statistic, from the code for two variables."""
        step, _, records = block
        if self.part.study.test == "mgc":
            mgc.run(step, single, records, row)
            return
        statistic = single.statistic(min(step.stop, 999))
        if step.describe:
            records["statistic"][row] = statistic.observed
        if step.stop:
            count_for_one(records, row, statistic, single.y.shuffles, step.stop)
