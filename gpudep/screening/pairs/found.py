"""What a search of many pairs found, and the columns of its table."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from gpudep.geometry.covariates.regression import Regression
from gpudep.inputs.wording import listing
from gpudep.runtime.groups import Codes, first_members
from gpudep.screening.fdr import log_qvalues
from gpudep.screening.pairs.columns import TwoTables
from gpudep.screening.pairs.products import Pairs
from gpudep.screening.table import NULLS

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Found:
    """Arrays are of P phenotypes."""

    pairs: Pairs  # the hits, each phenotype's best, and some others
    tests: Codes  # (P,) how many features each was tested against
    best_log_p: NDArray[np.float64]  # (P,) by the formula, as the null scores are
    null_scores: NDArray[np.float32]  # (P, draws) the largest in each window
    regression: Regression
    notes: tuple[str, ...] = ()

    @property
    def n_tests(self) -> int:
        return int(self.tests.sum())

    def share_below(self, pvalue: float) -> float:
        """The share of all tests whose p-value is at most this."""
        return np.count_nonzero(self.pairs["log_p"] <= math.log(pvalue)) / max(self.n_tests, 1)

    def table(self, tables: TwoTables, fdr: float) -> "pd.DataFrame":
        """All pairs that were kept, strongest first. `feature` and `phenotype` are positions."""
        import pandas as pd

        position = self.pairs["feature"] * len(self.tests) + self.pairs["phenotype"]  # breaks ties
        pairs = np.take(self.pairs, np.lexsort((position, self.pairs["log_p"])))
        qvalues = np.exp(log_qvalues(pairs["log_p"], self.n_tests))
        best = np.zeros(len(pairs), dtype=bool)
        best[first_members(pairs["phenotype"])] = True
        columns = {
            "feature": pairs["feature"],
            "phenotype": pairs["phenotype"],
            "statistic": pairs["statistic"].astype(np.float64),
            "pvalue": np.exp(pairs["log_p"]),
            "neg_log10_p": 0.0 - pairs["log_p"] / math.log(10),
            "qvalue": qvalues,
            "significant": qvalues <= fdr,
            "n": pairs["n"].astype(np.int64),
            "null": pd.Categorical.from_codes(2 - pairs["by_tail"], pd.Index(NULLS)),
            "effect": pairs["effect"],
            "linear_pvalue": self._linear_pvalues(pairs),
            "best": best,
        }
        table = pd.DataFrame(columns, copy=False)
        notes = [*self.notes, *self._untested(tables)]
        table.attrs.update(n_tests=self.n_tests, notes=notes, filtered=tables.filtered)
        return table

    def _linear_pvalues(self, pairs: Pairs) -> NDArray[np.float64]:
        """The t test of each partial correlation."""
        degrees = np.maximum(pairs["n"] - self.regression.terms - 1, 1)
        squared = np.minimum(pairs["correlation"].astype(np.float64) ** 2, 1 - 1e-7)  # of float32
        return np.asarray(2 * stdtr(degrees, -np.sqrt(degrees * squared / (1 - squared))))

    def _untested(self, tables: TwoTables) -> list[str]:
        untested = self.tests == 0
        if tables.x is tables.y:  # a pair is counted for its later column alone
            untested[self.pairs["feature"]] = False
        names = tables.y.features.names[untested]
        note = f"Nearly constant, or with nothing to be tested against: {listing(names)}."
        return [f"{note} That leaves {len(names):,} untested."] if len(names) else []
