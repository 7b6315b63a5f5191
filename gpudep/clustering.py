"""Spectral clustering on the kernel that a metric induces."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Choice, Measure
from gpudep.inputs.conversion import distinct_rows
from gpudep.inputs.options import check_count
from gpudep.inputs.samples import complete_samples
from gpudep.nulls.resampling import RandomSource, draw_seed
from gpudep.runtime.arrays import Array, beside, joined, namespace, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.devices import Execution, home
from gpudep.runtime.memory import free_bytes, reserve
from gpudep.runtime.threads import serial_blas, spread

Matrix = NDArray[np.float64]

DIRECT_UP_TO = 300  # samples; beyond this iterating is faster
MOST_ITERATIONS = 1000
LARGEST_DIRECT = 4000  # where iterating fails
KEPT_BYTES = 2 << 30  # a larger matrix is recomputed in blocks for each product
K_MEANS_STARTS = 10
NO_STRUCTURE = (
    "the kernel leaves the samples of x all but unconnected, so its leading eigenvectors cannot be "
    "told apart. Use a larger bandwidth or another metric"
)


def spectral_clustering(
    x: Any,
    n_clusters: int,
    *,
    metric: Choice = "euclidean",
    kernel: Choice | None = None,
    bandwidth: float | None = None,
    nan_policy: str = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Array:
    """Cluster samples by Ng, Jordan and Weiss's method, on the kernel `max(d) - d` of a metric.

    With a zero diagonal and row sums s, the kernel is divided by `sqrt(s_i s_j)`. The rows of its
    leading `n_clusters` eigenvectors are scaled to length 1 and grouped by k-means.

    Parameters
    ----------
    x : array-like, (n,) or (n, p)
        Samples in rows.
    n_clusters : int
        The number of clusters.
    metric : str or callable
        As in `dcor`. Its kernel has no bandwidth to choose.
    kernel, bandwidth : optional
        As in `hsic`: cluster on this kernel, less its smallest entry.
    nan_policy : {"raise", "omit"}
        "omit" gives samples with a missing or infinite value the label -1.
    rng, device, workers, progress
        As in `dcor`. `rng` seeds the eigensolver and k-means, which run on the host.

    Returns
    -------
    array, (n,)
        Each sample's cluster, numbered from 0 in order of first appearance.

    References
    ----------
    Ng, Jordan and Weiss (2001), "On spectral clustering: analysis and an algorithm", NIPS 14.

    Examples
    --------
    >>> import gpudep
    >>> gpudep.spectral_clustering([0, 1, 20, 2, 21, 22], 2, rng=0)
    array([0, 0, 1, 0, 1, 1])
    """
    measure = Measure(metric, kernel, bandwidth)
    n_clusters = check_count("n_clusters", n_clusters)
    if x is None:
        raise TypeError("x must be an array of samples, not None")
    (sample,) = complete_samples(
        {"x": x},
        nan_policy=nan_policy,
        discrete=["x"] * measure.discrete,
        square=["x"] * measure.precomputed,
    ).values()
    n = sample.values.shape[0]
    generator = np.random.default_rng(draw_seed(rng))
    if n < n_clusters:
        raise ValueError(f"n_clusters={n_clusters} needs as many complete samples, but x has {n}")
    with Execution(device, workers, progress).running((x,), 3e-8 * n * n) as place:
        d = measure.of(replace(sample, values=place.put(sample.values)))
        if d.distinct.values.n < n_clusters:
            raise ValueError(
                f"n_clusters={n_clusters} needs as many distinct samples, but x has "
                f"{d.distinct.values.n}"
            )
        if n_clusters in (1, d.distinct.values.n):
            labels = to_numpy(d.distinct.codes).astype(np.int64) % n_clusters
        else:
            with serial_blas():
                labels = _k_means(_embedding(d, n_clusters, generator), n_clusters, generator)
        if sample.kept is not None:
            every_row = np.full(len(sample.kept), -1)
            every_row[sample.kept] = labels
            labels = every_row
        return home((x,)).put(labels)


def _kernel_product(d: Dissimilarity) -> Callable[[Matrix], Matrix]:
    """A function that multiplies host vectors by `max(d) - d` with a zero diagonal."""
    xp = namespace(d.points)
    index = beside(np.arange(d.n), d.points)
    bands = blocks(d.n, d.points, item_bytes=32 * d.n, item_seconds=2e-9 * d.n)
    top = max(spread(lambda rows: float(xp.max(d.block(rows))), bands))

    def kernel(rows: slice) -> Array:
        block = top - d.block(rows)
        block[index[rows, None] == index] = 0
        return block

    fits = 8 * d.n**2 <= min(KEPT_BYTES, free_bytes(d.points) // 2)
    kept = spread(kernel, bands) if fits else None

    def product(vectors: Matrix) -> Matrix:
        placed = beside(vectors, d.points)
        if kept:
            parts = spread(lambda block: block @ placed, kept)
        else:
            parts = spread(lambda rows: kernel(rows) @ placed, bands, "kernel product")
        return to_numpy(joined(parts))

    return product


def _embedding(d: Dissimilarity, k: int, generator: np.random.Generator) -> Matrix:
    """(n, k): the normalised kernel's leading eigenvectors, with rows of length 1."""
    from scipy.linalg import eigh
    from scipy.sparse.linalg import lobpcg

    product = _kernel_product(d)
    n = d.n
    sums = product(np.ones((n, 1)))
    if np.count_nonzero(sums) <= k:
        raise ValueError(NO_STRUCTURE)
    scale = np.where(sums > 0, sums, np.inf) ** -0.5

    def normalised(vectors: Any) -> Matrix:
        return np.asarray(scale * product(scale * vectors.reshape(n, -1)))

    residual = np.inf
    if n > max(DIRECT_UP_TO, 5 * k):
        # A block method, since Lanczos misses the repeated eigenvalue of disconnected groups.
        start = generator.normal(size=(n, k))
        with warnings.catch_warnings(action="ignore"):  # the residual says if it converged
            values, vectors = lobpcg(normalised, start, tol=1e-9, maxiter=MOST_ITERATIONS)
        residual = float(np.linalg.norm(normalised(vectors) - vectors * values))
    if not residual < 1e-6:
        if n > max(LARGEST_DIRECT, 5 * k):
            raise ValueError(NO_STRUCTURE)
        reserve(32.0 * n * n, sums, f"{k:,} eigenvectors of {n:,} samples", "Lower n_clusters.")
        vectors = eigh(normalised(np.eye(n)), subset_by_index=(n - k, n - 1))[1]
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 1e-12, lengths, np.inf))


def _k_means(points: Matrix, k: int, generator: np.random.Generator) -> NDArray[np.int64]:
    from scipy.cluster.vq import ClusterError, kmeans2

    best = None
    least = np.inf
    for _ in range(K_MEANS_STARTS):
        try:
            centres, labels = kmeans2(points, k, 30, minit="++", missing="raise", seed=generator)
        except ClusterError:
            continue
        error = np.sum((points - centres[labels]) ** 2)
        if error < least:
            best = labels
            least = error
    if best is None:
        raise ValueError(f"x does not split into n_clusters={k} under this metric: ask for fewer")
    return distinct_rows(best[:, None])[1].astype(np.int64)
