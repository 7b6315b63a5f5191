"""Which features each phenotype is tested against, and a p-value for the best of them."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from gpudep.features.matrix import Features
from gpudep.features.regions import chromosomes
from gpudep.inputs.wording import listing, not_found
from gpudep.runtime.groups import Codes
from gpudep.screening.pairs.columns import TwoTables

CHROMOSOME = 1 << 40  # longer than any, and than any window
DRAWS = 1000  # of a null phenotype, which all windows share
ANCHOR = 0.1  # the quantile of the draws' best p-values, below which their law is extrapolated
SLOPE = 0.95  # on log scales. It is below 1 because further out, more features count as distinct


@dataclass(frozen=True)
class Windows:
    """Features are places on a line, and phenotypes are stretches of it.

    A phenotype's window holds the features within `width` of it. On a genome, the line is the
    chromosomes laid end to end.
    """

    places: Codes  # (F,)
    starts: Codes  # (P,)
    ends: Codes  # (P,) included
    width: int = 0
    draws: int = 0  # of a null phenotype, for the p-values of whole windows

    @property
    def order(self) -> Codes:
        """The features by place."""
        return np.argsort(self.places, kind="stable")

    @property
    def n_pairs(self) -> int:
        starts, stops = self.runs(self.order, np.arange(len(self.starts)))
        return int(np.sum(stops - starts))

    def distances(self, features: Codes, phenotypes: Codes) -> Codes:
        """Negative before a phenotype's start, and 0 within it."""
        places = self.places[features]
        return places - np.clip(places, self.starts[phenotypes], self.ends[phenotypes])

    def runs(self, features: Codes, phenotypes: Codes) -> tuple[Codes, Codes]:
        """(P,) where each window starts and stops, among features that are in order of place."""
        places = self.places[features]
        starts = np.searchsorted(places, self.starts[phenotypes] - self.width)
        stops = np.searchsorted(places, self.ends[phenotypes] + self.width, "right")
        return starts, stops

    def reaching(self, features: Codes, phenotypes: Codes) -> Codes:
        """Which of the phenotypes have any of the features in their windows."""
        starts, stops = self.runs(features, phenotypes)
        return np.flatnonzero(starts < stops)


def every_pair(tables: TwoTables) -> Windows:
    """Within one table, a column's window holds those that come before it in the blocks."""
    zeros = np.zeros(len(tables.y), dtype=np.intp)
    if tables.x is not tables.y:
        return Windows(np.zeros(len(tables.x), dtype=np.intp), zeros, zeros)
    places = np.argsort(np.concatenate(tables.x.blocks()))
    return Windows(places, zeros, places - 1)


def located(features: Features, positions: Any, name: str) -> Features:
    """With the chromosomes and positions of its file, or else those in the caller's table."""
    if {"chromosome", "position"} <= set(features.annotations):
        return features
    if not {"chromosome", "position"} <= set(getattr(positions, "columns", ())):
        raise ValueError(
            f"window needs the places of the {name}. PLINK and BED files have them. Otherwise pass "
            "positions, a table of chromosome and position that is indexed by name"
        )
    known = positions.dropna(subset=["chromosome", "position"])
    known = known[~known.index.duplicated()]
    rows = known.index.get_indexer(features.names)
    if (rows < 0).any():
        raise ValueError(not_found("name", features.names[rows.argmin()], known.index, "positions"))
    places = {key: known[key].to_numpy()[rows] for key in ("chromosome", "position")}
    return features.relabelled(annotations={**features.annotations, **places})


def on_genome(features: Features, phenotypes: Features, width: Any) -> Windows:
    if not (isinstance(width, Real) and 0 <= float(width) < CHROMOSOME / 4):
        raise ValueError(f"window must be a number of base pairs, such as 1e6, not {width!r}")
    x_codes, x_names = chromosomes(features)
    y_codes, y_names = chromosomes(phenotypes)
    if set(x_names).isdisjoint(y_names):
        raise ValueError(
            f"the features are on the chromosomes {listing(x_names)}, and the phenotypes on "
            f"{listing(y_names)}, so no window holds a feature"
        )
    known = np.unique([*x_names, *y_names])
    x_origins = CHROMOSOME * np.searchsorted(known, x_names)[x_codes]
    y_origins = CHROMOSOME * np.searchsorted(known, y_names)[y_codes]
    starts = phenotypes.annotations["position"]
    return Windows(
        places=x_origins + features.annotations["position"].astype(np.int64),
        starts=y_origins + starts.astype(np.int64),
        ends=y_origins + phenotypes.annotations.get("end", starts).astype(np.int64),
        width=int(float(width)),
        draws=DRAWS,
    )


def window_log_pvalues(log_p: NDArray[Any], scores: NDArray[Any], counts: Codes) -> NDArray[Any]:
    """(P,): the chance that a window's best p-value is this small, from its (P, DRAWS) null scores.

    It lies between the best p-value and Bonferroni's bound for `counts` features. A window with
    no test has NaN.
    """
    null = chdtrc(1, np.maximum(scores, 0))
    counted = (1 + np.count_nonzero(null <= np.exp(log_p)[:, None], axis=1)) / (1 + DRAWS)
    anchor = np.log(np.quantile(null, ANCHOR, axis=1))
    extrapolated = np.log(ANCHOR) + SLOPE * (log_p - anchor)
    estimate = np.where(log_p < anchor, extrapolated, np.log(counted))
    bonferroni = log_p + np.log(np.where(counts > 0, counts, np.nan))
    return np.asarray(np.clip(estimate, log_p, bonferroni))
