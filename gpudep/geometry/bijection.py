"""The exact bijection between metrics and kernels (Shen and Vogelstein, 2021)."""

from typing import Any

from gpudep.inputs.conversion import as_sample
from gpudep.inputs.options import check_count
from gpudep.runtime.arrays import Array, diagonal, namespace, on_its_device

# Matrices built through a float32 Gram matrix are symmetric to about this share of their range.
ASYMMETRY = 1e-6


def symmetric(matrix: Array, name: str) -> Array:
    """`matrix` made exactly symmetric. Refused unless it is square, finite and nearly so."""
    xp = namespace(matrix)
    if matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise ValueError(f"{name} must be a square matrix, but has shape {tuple(matrix.shape)}")
    low = float(xp.min(matrix))
    high = float(xp.max(matrix))
    if not high - low < float("inf"):
        row = int(xp.argmin(xp.astype(xp.all(xp.isfinite(matrix), axis=1), xp.int8)))
        raise ValueError(f"{name} has a missing or infinite entry in row {row}")
    if bool(xp.all(matrix == matrix.T)):
        return matrix
    gap = xp.abs(matrix - matrix.T)
    if float(xp.max(gap)) > ASYMMETRY * (high - low):
        i, j = divmod(int(xp.argmax(gap)), matrix.shape[0])
        raise ValueError(
            f"{name} must be symmetric, but [{i}, {j}] is {float(matrix[i, j]):.8g} and "
            f"[{j}, {i}] is {float(matrix[j, i]):.8g}"
        )
    return matrix / 2 + matrix.T / 2


def reflected(matrix: Array, *, scaled: bool = False) -> Array:
    """The bijection, which is the same map in both directions."""
    top = namespace(matrix).max(matrix)
    if not scaled:
        return top - matrix
    if float(top) <= 0:
        raise ValueError("scaled=True needs a matrix whose largest entry is positive")
    return 1 - matrix / top


def fixed_point_metric(kernel: Array) -> Array:
    half = diagonal(kernel) / 2
    return (half[:, None] + half) - kernel


def induced_kernel(d: Any, *, scaled: bool = False, fixed_point: int | None = None) -> Array:
    """The kernel matrix `max(d) - d` of a distance matrix.

    HSIC on it equals distance correlation on `d`, and it keeps the order of the entries, so
    `induced_metric` gives `d` back. It is positive semi-definite after centring, which is all a
    test needs, but not always before.

    Parameters
    ----------
    d : (n, n) array
        Symmetric distances.
    scaled : bool
        Return `1 - d / max(d)`, which lies between 0 and 1.
    fixed_point : int, optional
        Return the older form `d[i, z] + d[j, z] - d[i, j]`, about sample z. It differs from the
        bijective kernel by `f(i) + f(j)`, which centring removes, and does not keep the order.

    Examples
    --------
    >>> import gpudep
    >>> gpudep.induced_kernel([[0, 1, 3], [1, 0, 2], [3, 2, 0]])
    array([[3., 2., 0.],
           [2., 3., 1.],
           [0., 1., 3.]])
    """
    with on_its_device(d):
        d = symmetric(as_sample(d, "d").values, "d")
        if fixed_point is None:
            return reflected(d, scaled=scaled)
        _refuse_both(scaled)
        if check_count("fixed_point", fixed_point, 0) >= d.shape[0]:
            raise ValueError(
                f"fixed_point must be a row of d, below {d.shape[0]}, not {fixed_point}"
            )
        return (d[:, fixed_point, None] + d[:, fixed_point]) - d


def induced_metric(k: Any, *, scaled: bool = False, fixed_point: bool = False) -> Array:
    """The distance matrix `max(k) - k` of a kernel matrix.

    Distance correlation on it equals HSIC on `k`. Its diagonal is 0 only where the kernel's is
    largest, and `induced_kernel` of it gives `k - min(k)`.

    Parameters
    ----------
    k : (n, n) array
        Symmetric similarities.
    scaled : bool
        Return `1 - k / max(k)`.
    fixed_point : bool
        Return the older form `k[i, i]/2 + k[j, j]/2 - k[i, j]`, whose diagonal is always 0.

    Examples
    --------
    >>> import gpudep
    >>> gpudep.induced_metric([[1.0, 0.25], [0.25, 1.0]])
    array([[0.  , 0.75],
           [0.75, 0.  ]])
    """
    with on_its_device(k):
        k = symmetric(as_sample(k, "k").values, "k")
        if not fixed_point:
            return reflected(k, scaled=scaled)
        _refuse_both(scaled)
        return fixed_point_metric(k)


def _refuse_both(scaled: bool) -> None:
    if scaled:
        raise ValueError("scaled and fixed_point are different forms: pass only one")
