"""What every algorithm for the permuted sum of products provides."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from gpudep.runtime.arrays import Array
from gpudep.statistics.dcov.centred import Centred
from gpudep.statistics.dcov.values import Values


class Cost(NamedTuple):
    """Rough seconds on one core, beyond centring."""

    each: float  # resample
    setup: float = 0.0
    store: tuple[bool, bool] = (False, False)  # whether x's and y's matrices must be stored
    stored_bytes: float = 0.0


class Sums(ABC):
    """The sum of products of two centred matrices, where sample i takes the y of `index[b, i]`."""

    shares_work = False  # whether a batch costs less than its resamples, and uses every worker
    resample_bytes: int

    @staticmethod
    @abstractmethod
    def cost(x: Values, y: Values) -> Cost | None:
        """None if the algorithm does not apply."""

    @abstractmethod
    def __init__(self, x: Centred, y: Centred) -> None: ...

    @abstractmethod
    def __call__(self, index: Array) -> Array: ...
