"""MGC under permutations, most of them settled from fifty rows of the map.

A connected region with 2% of the map's cells spans 2% of its rows, so it crosses one of fifty
evenly spaced rows. If those are all under the threshold, MGC is the global correlation. Their
histogram stays in cache, which makes it far cheaper than the whole map's.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gpudep.primitives.dispatch import body_for, primitive
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.permuted_regions import permuted_maxima
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.runtime.arrays import Array, beside, device_of, namespace

FirstPass = TypeVar("FirstPass", bound=Callable[[Array], tuple[Array, Array]])

FEWEST_ROWS = 150
FEWEST_CELLS = 1 << 17
FEWEST_CELLS_FOR_LOOPS = 1 << 14
TRIALS = 8


def is_large(smoothing: Smoothing) -> bool:
    """Whether a map is large enough for sampling its rows to pay."""
    rows = smoothing.x.total.shape[0]
    columns = smoothing.y.total.shape[0]
    cells = FEWEST_CELLS_FOR_LOOPS if body_for(smoothing.x.total) == "cpu" else FEWEST_CELLS
    return bool(rows >= FEWEST_ROWS and rows * columns >= cells)


def sampled_rows(smoothing: Smoothing) -> tuple[int, Smoothing]:
    """Their spacing, and the map of those rows and the last, in which any cell is a region."""
    total, weight, _ = smoothing.x
    xp = namespace(total)
    last = total.shape[0] - 1
    spacing = -(-smoothing.least_area // smoothing.y.total.shape[0])
    rows = beside([*range(spacing - 1, last, spacing), last], total)
    edges = xp.arange(rows.shape[0] + 1, dtype=xp.int64, device=device_of(total))
    scales = Scales(xp.take(total, rows), xp.take(weight, rows), edges)
    return spacing, smoothing._replace(x=scales, least_area=1)


def tried(make: Callable[[], FirstPass | None], index: Array, scratch: Any) -> FirstPass | None:
    """A first pass, made once, whose second result is 0 for the permutations that it decides.

    None if it decides too few of the first ones, as with skewed data or a confounding stratum.
    """
    xp = namespace(index)
    trials = index[: min(TRIALS, index.shape[0]), :]
    with scratch.setdefault("lock", threading.Lock()):
        if "first_pass" not in scratch:
            first_pass = make()
            pays = (
                first_pass and 2 * int(xp.count_nonzero(first_pass(trials)[1])) <= trials.shape[0]
            )
            scratch["first_pass"] = first_pass if pays else None
    found: FirstPass | None = scratch["first_pass"]
    return found


def _first_pass(
    x: Neighbours, y: Reverse, smoothing: Smoothing
) -> Callable[[Array], tuple[Array, Array]]:
    spacing, sampled = sampled_rows(smoothing)
    scratch = dict[str, Any]()
    x = x._replace(rank=x.rank // spacing)
    global_cell = sampled.x.total.shape[0] * sampled.y.total.shape[0] - 1

    def first_pass(index: Array) -> tuple[Array, Array]:
        maxima = permuted_maxima(x, y, index, sampled, False, scratch)
        return maxima.statistic, maxima.cell != global_cell

    return first_pass


@primitive
def sampled_maxima(
    x: Neighbours,
    y: Reverse,
    index: Array,
    smoothing: Smoothing,
    scratch: dict[str, Any],
) -> Array:
    """The statistics of `permuted_maxima`, where the rows of `index` rearrange one another."""

    def whole(index: Array) -> Array:
        return permuted_maxima(x, y, index, smoothing, False, scratch).statistic

    first_pass = tried(lambda: _first_pass(x, y, smoothing), index, scratch)
    if first_pass is None:
        return whole(index)
    xp = namespace(index)
    values, undecided = first_pass(index)
    (rest,) = xp.nonzero(undecided)
    if rest.shape[0] == 0:
        return values
    exact = whole(xp.take(index, rest, axis=0))
    place = xp.cumulative_sum(xp.astype(undecided, xp.int64), include_initial=True)[:-1]
    return xp.where(undecided, xp.take(exact, place % rest.shape[0]), values)
