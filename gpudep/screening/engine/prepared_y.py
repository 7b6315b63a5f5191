"""y for the exact statistics: all of it that many features can share."""

from dataclasses import dataclass, replace

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.strata import shifted
from gpudep.nulls.resampling import Shuffles
from gpudep.runtime.arrays import Array, namespace
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes
from gpudep.screening.design.study import Study
from gpudep.statistics.mgc.many_features import AgainstY

KEPT_SHUFFLES = 4096  # few features get further
KEPT_BYTES = 64 << 20


class KeptShuffles:
    """A `PermutationScheme` that draws its first resamples once, for features to take in turn."""

    def __init__(self, shuffles: Shuffles) -> None:
        self.n = shuffles.n
        self.like = shuffles.like
        self._shuffles = shuffles
        self._kept = shuffles.batch(slice(0, 1))

    def batch(self, resamples: slice) -> Array:
        if resamples.stop > min(KEPT_SHUFFLES, KEPT_BYTES // (4 * self.n)):
            return self._shuffles.batch(resamples)
        kept = self._kept  # another thread may replace it
        if resamples.stop > kept.shape[0]:
            more = self._shuffles.batch(slice(kept.shape[0], resamples.stop))
            kept = self._kept = namespace(kept).concat([kept, more])
        return kept[resamples, :]


@dataclass(frozen=True)
class PreparedY:
    study: Study
    place: Place

    @property
    def strata(self) -> Codes | None:
        return self.study.items.strata

    @cached_property
    def dissimilarity(self) -> Dissimilarity:
        """Between the items."""
        y = self.study.items.y
        measure = self.study.measures[1]
        placed = replace(y, values=self.place.put(y.values))
        return measure.of(shifted(placed, measure, self.strata))

    @cached_property
    def shuffles(self) -> KeptShuffles:
        y = self.dissimilarity
        return KeptShuffles(Shuffles.of(y.n, self.study.seed, y.points, self.strata))

    @cached_property
    def for_mgc(self) -> AgainstY:
        return AgainstY(self.dissimilarity, self.strata)
