"""The work of Dcor's algorithms, counted in steps. A step is one product of two stored entries.

These numbers are frozen. The rules in `planning.dcor` compare them with limits, so changing one
moves a boundary and with it some p-values. A faster loop is no reason to change them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.distances import NORMS
from gpudep.runtime.groups import Codes

# A line is one numeric column, with the distance |u - v|.
Kind = Literal["line", "labels", "general"]

START = 1e6  # of an algorithm that calls compiled loops or sorts
STORING = 12  # for each entry that is written to memory
SHUFFLE = 9  # for each sample of a permutation
SORTED = 75  # for each entry of a sum that sorting gives
SPARSE_SHARE = 0.75  # with at most this share of other samples, the commonest value is skipped
MOST_GROUPS = 1024
MOST_GROUPS_BY_PRODUCTS = 8  # where each takes a matrix product
MOST_GROUPS_ON_A_GPU = 32
MOST_TABLE_CELLS = 1 << 24
MOST_STORED_BYTES = 8 << 30
# Larger matrices are stored only if that saves two thirds of the work, as it does for wide data.
FREELY_STORED_BYTES = 160 << 20
# A stratum keeps the products of its rows (see `stratum_effects`) up to the larger of two sizes:
# where they take the room of the rows, and where they are far faster and still take little.
FREELY_KEPT_PRODUCTS = 1 << 24


def distance_steps(d: Dissimilarity) -> float:
    """The work of one dissimilarity."""
    columns = int(d.points.shape[1])
    kernel = 0.0 if d.kernel is None else 1.2
    if d.metric in (*NORMS, "discrete", "groups"):
        return 0.75 + 0.075 * columns + kernel
    if d.metric == "precomputed":
        return 9 + kernel
    return 9 + 3 * columns + kernel  # by SciPy


@dataclass(frozen=True)
class Shape:
    """All that the work depends on, for one variable."""

    kind: Kind
    n: int
    m: int  # distinct values
    others: int  # samples that lack the commonest value
    distance: float  # steps

    @property
    def sparse(self) -> bool:
        return self.others <= SPARSE_SHARE * self.n

    @property
    def summed(self) -> int:
        """How many samples a sum over pairs has to visit."""
        return self.others if self.sparse else self.n

    def centring(self, stored: bool = False) -> float:
        """The steps of `statistics.dcor.centred.centre`."""
        if stored:
            return self.m**2 * (self.distance / 2 + STORING)
        pairs = self.m**2 / 2 if self.kind == "general" else 0
        return pairs * (self.distance + 0.5) + 90 * self.m

    def __str__(self) -> str:
        noun = {"line": "values in one column", "labels": "labels", "general": "distinct values"}
        return f"{self.m:,} {noun[self.kind]}"


@dataclass(frozen=True)
class Work:
    """One algorithm's work. `statistics.dcor.statistic.ALGORITHMS` has them by name."""

    algorithm: str
    setup: float  # with the centring
    each: float  # permutation
    stores_y: bool = False
    stored_bytes: float = 0.0
    swapped: bool = False  # whether x and y trade roles


def _applicable(x: Shape, y: Shape, most_groups: int) -> Iterator[Work]:
    """The algorithms of `statistics.dcor.matrix_sums`, and then those of `sorted_sums`."""
    centring = x.centring() + y.centring()
    centring_stored = x.centring() + y.centring(stored=True)
    pairs = x.summed**2 / 2

    setup = centring_stored + pairs * (x.distance + STORING)
    size = 8 * (x.summed**2 + y.m**2)
    yield Work("stored", setup, pairs + 24 * x.summed, stores_y=True, stored_bytes=size)

    setup = centring + pairs * x.distance + 3 * START
    yield Work("streamed", setup, pairs * (y.distance + 0.15) + 90 * x.n)

    if y.m <= most_groups:
        setup = centring + x.n**2 / 2 * (x.distance + 1) + START
        # For each pair, and for each sample and group in every 2,048 samples
        each = x.n**2 / 60 * min(y.m - 1, 4) + (y.m - 2) * x.n * (1 + x.n / 4096)
        yield Work("groups", setup, each + 6 * x.n)

    columns = x.m - 1
    cells = columns * y.m
    each = 18 * x.others + cells * (24 + columns / 10)
    setup = columns**2 / 2 * (x.distance + STORING) + START
    if cells <= MOST_TABLE_CELLS and y.kind != "general":
        yield Work("table", centring + setup, each + 45 * cells, stored_bytes=8 * columns**2)
    elif cells <= MOST_TABLE_CELLS:
        each += cells * y.m / 8
        size = 8 * (columns**2 + y.m**2)
        yield Work("table", centring_stored + setup, each, stores_y=True, stored_bytes=size)

    if (x.kind, y.kind) == ("line", "line"):
        yield Work("two lines", centring + START / 2, SORTED * x.n)
    if (x.kind, y.kind) == ("line", "labels"):
        yield Work("line and labels", centring + START / 2, SORTED / 2 * x.n)
    if (x.kind, y.kind) == ("labels", "labels"):
        yield Work("two labels", centring + START / 2, SORTED * x.n)


def candidates(x: Shape, y: Shape, most_groups: int = MOST_GROUPS) -> Iterator[Work]:
    """Every algorithm that applies, either way round. A swap has to invert each permutation."""
    yield from _applicable(x, y, most_groups)
    for work in _applicable(y, x, most_groups):
        yield replace(work, each=work.each + 6 * x.n, swapped=True)


def cheapest(
    x: Shape,
    y: Shape,
    resamples: int,
    room: float = MOST_STORED_BYTES,
    stores_freely: bool = False,
    most_groups: int = MOST_GROUPS,
) -> Work:
    """The algorithm with the least work. All give one value, so a device may limit the `room`."""

    def total(work: Work) -> float:
        steps = work.setup + (1 + resamples) * work.each
        return steps if stores_freely or work.stored_bytes <= FREELY_STORED_BYTES else 3 * steps

    fitting = (work for work in candidates(x, y, most_groups) if work.stored_bytes <= room)
    return min(fitting, key=total)


def keeps_products(sizes: Codes) -> NDArray[np.bool_]:
    """For strata of these sizes, whether each keeps the products of its rows, or else the rows."""
    fast = min(FREELY_KEPT_PRODUCTS // int(sizes.sum()), 32 * len(sizes))
    return sizes <= max(2 * len(sizes), fast)


def sorts_by_stratum(x: Shape, samples: int, strata: int) -> bool:
    """Whether sorting is the cheaper way to sum each value's dissimilarities over each stratum."""
    return x.kind != "general" and min(samples / strata, x.m) * x.distance > SORTED


def strata_work(x: Shape, y: Shape, sizes: Codes) -> Work:
    """What comparing within strata of these sizes adds."""
    count = len(sizes)
    setup = 12.0 * x.n * count
    for side in (x, y):
        if sorts_by_stratum(side, side.n, count):
            setup += SORTED * side.m * count
        else:
            setup += side.m * (min(side.n, side.m * count) * side.distance + 3 * count)
    small = keeps_products(sizes)
    products = float(np.sum(sizes[small] ** 2))
    rows = float(sizes[~small].sum()) * count
    return Work("strata", setup, 30 * x.n + 4.5 * rows, stored_bytes=8 * (products + 2 * rows))
