"""Dcor of two embeddings, in time and memory linear in n.

With coordinates Φ for x and Ψ for y, the sum of products of the centred matrices is ‖ΦᵀΨ‖², less
terms for the diagonal. Each stratum is cut into orbits of up to 128 samples, and the coordinates
are centred within each. So the statistic is `definition.dcor` of the embeddings with the orbits as
strata. That costs one sample in 128, and lets one pass serve any design without storing Φ or Ψ.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gpudep.geometry.strata import degrees_of_freedom
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.groups import Codes, members_by_size, or_one_group
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.runs import places_in_runs
from gpudep.statistics.dcor import definition
from gpudep.statistics.dcor.eigenfunctions import Eigenfunctions

Finding = TypeVar("Finding")

ORBIT = 128
LARGEST_BAND = 1 << 14  # samples
FEWEST_BANDS = 32  # the orbits of a band are shifted together, so a null needs many bands
MOST_AT_ONCE = 16  # bands, each of which takes about 100 MB
ROUNDING = 1e-11  # of a sum of squares


def orbits_of(n: int, strata: Codes | None) -> Codes:
    """(n,) each sample's orbit, in a scattered order that the design alone fixes."""
    strata = or_one_group(strata, n)
    order = fixed_order(n, 1)
    keys = fixed_order(int(strata.max()) + 1, 1)[strata[order]]
    order = order[np.argsort(keys, kind="stable")]
    counts = np.unique(keys, return_counts=True)[1]
    places = places_in_runs(counts)
    orbits = np.empty(n, np.intp)
    orbits[order] = np.cumsum(places % ORBIT == 0) - 1
    return orbits


@dataclass(frozen=True)
class Centred:
    """One variable in one band."""

    points: Array  # (orbits, size, rank)
    squares: Array  # (orbits, size) their squared lengths

    @classmethod
    def of(cls, x: Eigenfunctions, samples: Array) -> "Centred":
        xp = namespace(samples)
        points = xp.reshape(x.at(xp.reshape(samples, (-1,))), (*samples.shape, -1))
        points -= xp.mean(points, axis=1, keepdims=True)
        return cls(points, xp.vecdot(points, points))

    @property
    def rows(self) -> Array:
        return namespace(self.points).reshape(self.points, (-1, self.points.shape[2]))


def diagonal_weight(size: int, bias: bool) -> float:
    """How often U-centring an orbit's own block takes away the products on its diagonal."""
    if bias:
        return 0.0
    return size / max(size - 2, 1)


def _diagonal_terms(a: Centred, b: Centred, bias: bool) -> Array:
    """What U-centring takes from a sum of products of double-centred blocks."""
    xp = namespace(a.squares)
    size = a.squares.shape[1]
    terms = diagonal_weight(size, bias) * xp.sum(a.squares * b.squares)
    if bias or size < 3:
        return terms
    traces = xp.vecdot(xp.sum(a.squares, axis=1), xp.sum(b.squares, axis=1))
    return terms - traces / ((size - 1) * (size - 2))


class EmbeddedCovariance:
    """`observed` estimates the correlation, and `covariance` is on the user's scale."""

    def __init__(
        self, x: Eigenfunctions, y: Eigenfunctions, bias: bool, strata: Codes | None
    ) -> None:
        xp = namespace(x.sizes)
        self.x = x
        self.y = y
        self.bias = bias
        self.n = x.variable.n
        orbits = orbits_of(self.n, strata)
        self.degrees = degrees_of_freedom(orbits)
        room = min(LARGEST_BAND, self.n // FEWEST_BANDS)
        self.bands = [  # each (orbits, size)
            members[part]
            for members in members_by_size(orbits)
            for part in threads.spans(len(members), room // members.shape[1])
        ]

        def sums(band: int, a: Centred, b: Centred) -> list[Array]:
            pairs = (a, b), (a, a), (b, b)
            # A row's sum of squares, up to a factor. The coordinates are nearly uncorrelated.
            row_squares = a.rows**2 @ x.sizes, b.rows**2 @ y.sizes
            return [
                *(u.rows.T @ v.rows for u, v in pairs),
                xp.stack([_diagonal_terms(u, v, bias) for u, v in pairs]),
                xp.stack([xp.sum(rows**power) for power in (1, 2) for rows in row_squares]),
            ]

        totals: list[Array] = [0.0] * 5
        for parts in self.each_band(sums, "samples"):
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
        self._products = [to_numpy(total) for total in totals[:3]]  # ΦᵀΨ, ΦᵀΦ and ΨᵀΨ
        self._row_moments = to_numpy(totals[4]).reshape(2, 2)
        whole = np.array([np.sum(product**2) for product in self._products])
        product, *squares = whole - to_numpy(totals[3])

        pooled = np.array([self.n * float(xp.max(side.sizes)) for side in (x, y)]) ** 2
        self.constant = bool(np.any(squares <= ROUNDING * (whole[1:] + ROUNDING * pooled)))
        self.norm = math.inf if self.constant else math.prod(map(math.sqrt, squares))
        self.observed = max(-1.0, min(float(product) / self.norm, 1.0)) + 0.0  # never -0.0
        self.covariance = 0.0
        if self.observed != 0:  # a unit may be infinite
            within_strata = self.n - (1 if strata is None else len(np.unique(strata)))
            within_orbits = self.n - (int(orbits.max()) + 1)
            covariance = float(product) / definition.divisor(self.n, strata, bias)
            covariance *= (within_strata / within_orbits) ** 2
            self.covariance = covariance * x.variable.samples.unit * y.variable.samples.unit

    def each_band(
        self, task: Callable[[int, Centred, Centred], Finding], label: str
    ) -> Iterator[Finding]:
        """What `task(band, x, y)` finds, band after band."""

        def visit(band: int) -> Finding:
            samples = beside(self.bands[band], self.x.sizes)
            return task(band, Centred.of(self.x, samples), Centred.of(self.y, samples))

        count = len(self.bands)
        with threads.serial_blas(), progress_bar(count, label) as advance:
            for wave in threads.spans(count, min(threads.workers.get(), MOST_AT_ONCE)):
                yield from threads.spread(visit, range(count)[wave])
                advance(wave.stop - wave.start)

    @property
    def dominance(self) -> float:
        """As in `spectrum`. The concentration by entry is that of `rank` even labels."""
        if self.constant:
            return math.inf
        first, second = self._row_moments
        by_row = self.n * (second / first) / first
        by_entry = np.sqrt([self.x.rank, self.y.rank])
        return float(np.prod(np.maximum(by_row, by_entry))) / self.n

    def spectra(self) -> list[Array]:
        """The eigenvalues of the two centred matrices, over their norms."""
        values = map(np.linalg.eigvalsh, self._products[1:])
        return [spectrum / np.linalg.norm(spectrum) for spectrum in values]
