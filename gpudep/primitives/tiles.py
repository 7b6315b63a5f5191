"""Sums over all pairs of samples, a tile at a time, so that memory is linear in n."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.distances import NORMS
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    joined,
    lookup,
    namespace,
    on_cuda,
    without_diagonal,
)
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import serial_blas, spans, spread

KERNELS = (None, "gaussian", "laplacian")  # the bodies take a position in this tuple
LABEL = "pairs of samples"


class Pairs(Protocol):
    """What the tiles need of a `Dissimilarity`."""

    @property
    def points(self) -> Array: ...
    @property
    def metric(self) -> str: ...
    @property
    def kernel(self) -> str | None: ...
    @property
    def bandwidth(self) -> float: ...
    def block(self, rows: slice, columns: slice) -> Array: ...
    def between(self, rows: Array, columns: Array) -> Array: ...
    def take(self, index: Array) -> Self: ...


class Shifted(NamedTuple):
    """The matrix `d[i, j] - effects[i] - effects[j]`."""

    d: Pairs
    effects: Array

    def block(self, rows: slice, columns: slice) -> Array:
        shifted = self.d.block(rows, columns) - self.effects[columns]
        shifted -= self.effects[rows, None]
        return shifted

    def between(self, rows: Array, columns: Array) -> Array:
        xp = namespace(rows)
        shifted = self.d.between(rows, columns) - xp.take(self.effects, columns)
        shifted -= xp.take(self.effects, rows)[:, None]
        return shifted

    def take(self, index: Array) -> "Shifted":
        return Shifted(self.d.take(index), namespace(index).take(self.effects, index))

    @property
    def norm(self) -> int | None:
        """The metric's position in NORMS, if the bodies can compute it."""
        metric = "mismatches" if self.d.metric == "discrete" else self.d.metric
        return NORMS.index(metric) if metric in NORMS else None


def tile_spans(like: Array) -> list[slice]:
    return spans(like.shape[0], 2048 if on_cuda(like) else 256)


def _off_diagonal(matrix: Shifted, rows: slice, columns: slice) -> Array:
    block = matrix.block(rows, columns)
    return without_diagonal(block) if rows == columns else block


@primitive
def pair_sums(weights: Array, matrices: tuple[Shifted, ...]) -> tuple[Array, Array]:
    """Weighted sums over i != j, for one or two symmetric (n, n) matrices.

    Returns each matrix's row sums, with shape (matrices, n), and the sum of products of each two
    matrices, with shape (matrices, matrices). Entry (i, j) counts `weights[j]` times in row i,
    and `weights[i] * weights[j]` times in a product.
    """
    xp = namespace(weights)
    edges = tile_spans(weights)
    k = len(matrices)
    sums = xp.zeros((k, weights.shape[0]), dtype=xp.float64, device=device_of(weights))

    def tile(where: tuple[slice, slice]) -> tuple[Array, Array, Array]:
        down, across = weights[where[0]], weights[where[1]]
        blocks = [_off_diagonal(matrix, *where) for matrix in matrices]
        half = 0.5 if where[0] == where[1] else 1.0
        inner = {(i, j): down @ (blocks[i] * blocks[j]) @ across
                 for i in range(k) for j in range(i + 1)}  # fmt: skip
        return (
            half * xp.stack([block @ across for block in blocks]),
            half * xp.stack([down @ block for block in blocks]),
            2 * half * xp.stack([inner[max(i, j), min(i, j)] for i in range(k) for j in range(k)]),
        )

    def band(last: int) -> Array:
        tiles = [(edges[last], columns) for columns in edges[: last + 1]]
        of_rows, of_columns, products = zip(*spread(tile, tiles), strict=True)
        sums[:, edges[last]] += sum(of_rows)
        sums[:, : edges[last].stop] += joined(of_columns, axis=1)
        advance(last + 1)
        return sum(products)

    with serial_blas(), progress_bar(len(edges) * (len(edges) + 1) / 2, LABEL) as advance:
        return sums, xp.reshape(sum(band(last) for last in range(len(edges))), (k, k))


@primitive
def permuted_pair_sums(index: Array, a: Shifted, b: Shifted) -> Array:
    """(B,) sums over i != j of `a[i, j] * b[index[:, i], index[:, j]]`. `index` is (B, n) int32."""
    xp = namespace(index)
    edges = tile_spans(a.effects)

    def tile(where: tuple[slice, slice]) -> Array:
        left = _off_diagonal(a, *where)

        def one(resample: int) -> Array:
            return xp.sum(left * b.between(index[resample, where[0]], index[resample, where[1]]))

        return xp.stack(spread(one, range(index.shape[0]))) * (1 if where[0] == where[1] else 2)

    bands = ([(rows, columns) for columns in edges[: i + 1]] for i, rows in enumerate(edges))
    return sum(sum(spread(tile, tiles)) for tiles in bands)


@primitive
def labelled_sums(labels: Array, a: Shifted, table: Array) -> Array:
    """(B,) sums over i != j of `a[i, j] * table[labels[:, i], labels[:, j]]`.

    `labels` is (B, n) uint16. The (k, k) table is symmetric, and its first row is 0.
    """
    xp = namespace(labels)
    edges = tile_spans(a.effects)

    def band(i: int) -> Array:
        columns = edges[i]
        total = xp.zeros(labels.shape[0], dtype=xp.float64, device=device_of(labels))
        for rows in edges[: i + 1]:
            tile = _off_diagonal(a, rows, columns) * (1 if rows == columns else 2)
            for label in range(1, table.shape[0]):
                members = xp.astype(labels[:, rows] == label, xp.float64)
                total += xp.vecdot(members @ tile, lookup(table[label, :], labels[:, columns]))
        return total

    with serial_blas():
        return sum(spread(band, range(len(edges))[::-1]))


@primitive
def group_sums(weights: Array, a: Shifted, columns: Array, bounds: Sequence[int]) -> Array:
    """(n, groups) sums of `weights[k] * a[i, columns[k]]` over the k in each group.

    `columns` is int32. Group g runs from `bounds[g]` to `bounds[g + 1]`, and is not empty.
    """
    xp = namespace(weights)
    device = device_of(weights)
    n = a.effects.shape[0]
    groups = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    sums = xp.zeros((n, len(bounds) - 1), dtype=xp.float64, device=device)
    everyone = xp.arange(n, dtype=xp.int32, device=device)
    with serial_blas():
        for part in tile_spans(weights):
            present = slice(int(groups[part.start]), int(groups[part.stop - 1]) + 1)
            members = groups[part, None] == np.arange(present.start, present.stop)
            weighted = beside(members, weights, xp.float64) * weights[part, None]
            for rows in tile_spans(everyone):
                sums[rows, present] += a.between(everyone[rows], columns[part]) @ weighted
    return sums
