"""Blocks of single numeric features when y is permuted between whole units."""

from collections.abc import Iterator

import numpy as np

from gpudep.nulls.splitting import Population
from gpudep.primitives.chain_sums import Chains
from gpudep.screening.chained import Chained
from gpudep.screening.populations import PopulationTails
from gpudep.statistics.chains import chains_of
from gpudep.statistics.shared_sums import SharedSums
from gpudep.statistics.unit_chains import OneFeature, summed_by_unit

MEMBERS = 512  # that climb to a tail. They are cheap, and a few large units can trap them


class ByUnit(PopulationTails, Chained):
    def sums(self, x: Chains) -> Iterator[tuple[slice, SharedSums]]:
        return summed_by_unit(x, self.study.units, self.plan.units, self.study.test == "hsic")

    def _populations(self) -> Iterator[tuple[int, Population]]:
        units, y = np.arange(self.plan.measured.n), self.plan.measured.distinct.codes
        design = self._shuffles(units), self.plan.strata, units, y, units
        for rows, block in self._pieces():
            for part, sums in self.sums(chains_of(block)):
                self.left[rows[part]] = np.isnan(sums.norm)
                for feature in np.flatnonzero(~np.isnan(sums.norm)).tolist():
                    row = int(rows[part][feature])
                    seed = (*self.study.seed, int(self.tests[row]))
                    yield row, Population(OneFeature.of(sums, feature), *design, seed, MEMBERS)
