"""Dcor of two embeddings, in time and memory linear in n.

With coordinates Φ for x and Ψ for y, the sum of products of the centred matrices is ‖ΦᵀΨ‖², less
terms for the diagonal. Each stratum is cut into orbits of up to 128 samples, and the coordinates
are centred within each. So the statistic is `definition.dcor` of the embeddings with the orbits as
strata. That costs one sample in 128, and lets one pass serve any design without storing Φ or Ψ.
The pass takes a *band* of orbits of one size at a time.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from gpudep.geometry.concentration import concentration
from gpudep.geometry.strata import degrees_of_freedom, scattered
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, joined, namespace, to_numpy
from gpudep.runtime.groups import Codes, members_by_size, or_one_group
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.runs import places_in_runs
from gpudep.statistics.dcor import definition
from gpudep.statistics.dcor.eigenfunctions import Eigenfunctions
from gpudep.statistics.dcor.spectrum import LimitLaw

Finding = TypeVar("Finding")

ORBIT = 128
LARGEST_BAND = 1 << 14  # samples. The bands are part of the null, so no machine may change them
FEWEST_BANDS = 32  # the orbits of a band are shifted together, so a null needs many bands
MOST_AT_ONCE = 16  # bands, each of which takes about 100 MB
ROUNDING = 1e-11  # of a sum of squares


def orbits_of(n: int, strata: Codes | None) -> Codes:
    """(n,) each sample's orbit."""
    order, counts = scattered(or_one_group(strata, n))
    orbits = np.empty(n, np.intp)
    orbits[order] = np.cumsum(places_in_runs(counts) % ORBIT == 0) - 1
    return orbits


class BandPoints(NamedTuple):
    """One variable in one band, centred within each orbit."""

    points: Array  # (orbits, size, rank)
    squares: Array  # (orbits, size) their squared lengths

    @classmethod
    def of(cls, x: Eigenfunctions, samples: Array) -> "BandPoints":
        xp = namespace(samples)
        points = xp.reshape(x.at(xp.reshape(samples, (-1,))), (*samples.shape, -1))
        points -= xp.mean(points, axis=1, keepdims=True)
        return cls(points, xp.vecdot(points, points))

    @property
    def rows(self) -> Array:
        return namespace(self.points).reshape(self.points, (-1, self.points.shape[2]))


def diagonal_weight(size: int, bias: bool) -> float:
    """How often U-centring an orbit's own block takes away the products on its diagonal."""
    return 0.0 if bias else size / max(size - 2, 1)


class Product(NamedTuple):
    """The sum of products of two centred matrices, in two parts that add up over the bands."""

    cross: Array  # ΦᵀΨ
    diagonal: Array  # what U-centring takes from ‖ΦᵀΨ‖²

    @classmethod
    def of(cls, a: BandPoints, b: BandPoints, bias: bool) -> "Product":
        xp = namespace(a.squares)
        size = a.squares.shape[1]
        diagonal = diagonal_weight(size, bias) * xp.sum(a.squares * b.squares)
        if not bias and size > 2:
            traces = xp.vecdot(xp.sum(a.squares, axis=1), xp.sum(b.squares, axis=1))
            diagonal = diagonal - traces / ((size - 1) * (size - 2))
        return cls(a.rows.T @ b.rows, diagonal)

    def plus(self, other: "Product") -> "Product":
        return Product(self.cross + other.cross, self.diagonal + other.diagonal)

    def total(self) -> float:
        return float(namespace(self.cross).sum(self.cross**2) - self.diagonal)


class EmbeddedCovariance:
    """`observed` estimates the correlation, and `covariance` is on the user's scale."""

    def __init__(
        self, x: Eigenfunctions, y: Eigenfunctions, bias: bool, strata: Codes | None
    ) -> None:
        self.x = x
        self.y = y
        self.bias = bias
        self.n = x.variable.n
        orbits = orbits_of(self.n, strata)
        room = min(LARGEST_BAND, self.n // FEWEST_BANDS)
        self.bands = [  # each (orbits, size)
            members[part]
            for members in members_by_size(orbits)
            for part in threads.spans(len(members), room // members.shape[1])
        ]

        xy = xx = yy = Product(0.0, 0.0)
        row_squares = []
        for products, squares in self.each_band(self._sums, "samples"):
            xy, xx, yy = map(Product.plus, (xy, xx, yy), products)
            row_squares.append(squares)

        self.constant = _is_rounding(xx, x) or _is_rounding(yy, y)
        self.norm = math.inf if self.constant else math.sqrt(xx.total()) * math.sqrt(yy.total())
        self.observed = max(-1.0, min(xy.total() / self.norm, 1.0)) + 0.0  # never -0.0
        self.covariance = 0.0
        if self.observed != 0:  # a unit may be infinite
            within_strata = self.n - (1 if strata is None else len(np.unique(strata)))
            within_orbits = self.n - (int(orbits.max()) + 1)
            covariance = xy.total() / definition.divisor(self.n, strata, bias)
            covariance *= (within_strata / within_orbits) ** 2
            self.covariance = covariance * x.variable.samples.unit * y.variable.samples.unit

        self.limit_law = None
        if not self.constant and not bias:  # the diagonal dominates a biased estimate
            self.limit_law = _limit_law(xx, yy, joined(row_squares, axis=1), orbits)

    def _sums(self, band: int, a: BandPoints, b: BandPoints) -> tuple[list[Product], Array]:
        """A band's three products, and (2, samples) each row's sum of squares, up to a factor."""
        products = [Product.of(u, v, self.bias) for u, v in ((a, b), (a, a), (b, b))]
        # The coordinates are nearly uncorrelated.
        row_squares = [a.rows**2 @ self.x.sizes, b.rows**2 @ self.y.sizes]
        return products, namespace(a.points).stack(row_squares)

    def each_band(
        self, task: Callable[[int, BandPoints, BandPoints], Finding], label: str
    ) -> Iterator[Finding]:
        """What `task(band, x, y)` finds, band after band."""

        def visit(band: int) -> Finding:
            samples = beside(self.bands[band], self.x.sizes)
            return task(band, BandPoints.of(self.x, samples), BandPoints.of(self.y, samples))

        count = len(self.bands)
        with threads.serial_blas(), progress_bar(count, label) as advance:
            for wave in threads.spans(count, min(threads.workers.get(), MOST_AT_ONCE)):
                yield from threads.spread(visit, range(count)[wave])
                advance(wave.stop - wave.start)


def _is_rounding(squares: Product, x: Eigenfunctions) -> bool:
    """Whether rounding alone explains a variable's sum of squares within the orbits."""
    xp = namespace(x.sizes)
    with_diagonal = float(xp.sum(squares.cross**2))
    pooled = (x.variable.n * float(xp.max(x.sizes))) ** 2
    return squares.total() <= ROUNDING * (with_diagonal + ROUNDING * pooled)


def _limit_law(xx: Product, yy: Product, row_squares: Array, orbits: Codes) -> LimitLaw:
    """As `spectrum.limit_law`. The kurtosis by entry is taken as that of `rank` even labels."""
    n = len(orbits)
    grams = [to_numpy(xx.cross), to_numpy(yy.cross)]
    by_row = n * to_numpy(concentration(row_squares))
    by_entry = np.sqrt([len(gram) for gram in grams])
    dominance = float(np.prod(np.maximum(by_row, by_entry))) / n
    size = math.sqrt(degrees_of_freedom(orbits))
    matrices = [gram / np.linalg.norm(gram) for gram in grams]
    return LimitLaw(matrices, dominance, size, mean=0.0, unit=1 / size)
