"""Sums over all pairs of samples, a tile at a time, so that memory is linear in n."""

from functools import partial
from typing import NamedTuple, Protocol, Self

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.distances import NORMS
from gpudep.runtime.arrays import (
    Array,
    device_of,
    diagonal,
    joined,
    namespace,
    on_cuda,
    without_diagonal,
)
from gpudep.runtime.blocks import blocks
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

    def diagonal(self) -> Array:
        """(n,). A kernel matrix, or one of SciPy's metrics, may put a sample apart from itself."""
        if self.norm is not None:
            return -2 * self.effects
        parts = spans(self.effects.shape[0], 64)
        return joined([diagonal(self.block(part, part)) for part in parts])

    def off_diagonal(self, rows: slice, columns: slice) -> Array:
        """A tile of `tile_spans`, with zeros where a sample meets itself."""
        block = self.block(rows, columns)
        return without_diagonal(block) if rows == columns else block

    @property
    def norm(self) -> int | None:
        """The metric's position in NORMS, if the bodies can compute it."""
        metric = "mismatches" if self.d.metric == "discrete" else self.d.metric
        return NORMS.index(metric) if metric in NORMS else None


def tile_spans(like: Array) -> list[slice]:
    """The edges of the tiles. They fix the order of the sums, so the machine plays no part."""
    return spans(like.shape[0], 2048 if on_cuda(like) else 256)


def stored(source: Pairs | Shifted, like: Array, label: str | None = None) -> Array:
    """A new array with a symmetric matrix, of which only half is computed. `like` has its rows."""
    xp = namespace(like)
    n = like.shape[0]
    matrix = xp.empty((n, n), dtype=xp.float64, device=device_of(like))

    def fill(rows: slice) -> None:
        block = source.block(slice(rows.stop), rows)  # as far as the diagonal
        matrix[: rows.stop, rows] = block
        matrix[rows, : rows.start] = block[: rows.start, :].T

    spread(fill, blocks(n, like, item_bytes=8 * n, in_cache=True)[::-1], label)
    return matrix


@primitive
def pair_sums(weights: Array, matrices: tuple[Shifted, ...]) -> tuple[Array, Array]:
    """Weighted sums over i != j, for one or two symmetric (n, n) matrices.

    Returns each matrix's row sums, with shape (matrices, n), and the sum of products of each two
    matrices, with shape (matrices, matrices). Entry (i, j) counts `weights[j]` times in row i,
    and `weights[i] * weights[j]` times in a product.
    """
    xp = namespace(weights)
    edges = tile_spans(weights)
    count = len(matrices)
    sums = xp.zeros((count, weights.shape[0]), dtype=xp.float64, device=device_of(weights))
    products = xp.zeros((count, count), dtype=xp.float64, device=device_of(weights))

    def tile(rows: slice, columns: slice) -> tuple[Array, Array, Array]:
        entries = xp.stack([matrix.off_diagonal(rows, columns) for matrix in matrices])
        share = 0.5 if rows == columns else 1.0  # of the tile that lies below the diagonal
        down = share * weights[rows]
        across = weights[columns]
        inner = (entries[:, None, ...] * entries) @ across @ down
        return share * (entries @ across), down @ entries, 2 * inner

    with serial_blas(), progress_bar(len(edges) * (len(edges) + 1) / 2, LABEL) as advance:
        for last, rows in enumerate(edges):
            tiles = spread(partial(tile, rows), edges[: last + 1])
            of_rows, of_columns, of_products = zip(*tiles, strict=True)
            sums[:, rows] += sum(of_rows)
            sums[:, : rows.stop] += joined(of_columns, axis=1)
            products += sum(of_products)
            advance(last + 1)
    return sums, products


@primitive
def permuted_pair_sums(index: Array, a: Shifted, b: Shifted) -> Array:
    """(B,) sums over i != j of `a[i, j] * b[index[:, i], index[:, j]]`. `index` is (B, n) int32."""
    xp = namespace(index)
    edges = tile_spans(a.effects)

    def tile(rows: slice, columns: slice) -> Array:
        left = a.off_diagonal(rows, columns)

        def one(resample: int) -> Array:
            return xp.sum(left * b.between(index[resample, rows], index[resample, columns]))

        return xp.stack(spread(one, range(index.shape[0]))) * (1 if rows == columns else 2)

    bands = (spread(partial(tile, rows), edges[: last + 1]) for last, rows in enumerate(edges))
    return sum(map(sum, bands))
