"""The map scanned a column per thread, and its regions found by union-find over runs."""

from gpudep.primitives.cuda.launcher import blocks, launch, limits
from gpudep.primitives.regions import MARGIN, Maxima, Scales, Smoothing
from gpudep.runtime.arrays import Array, contiguous, namespace

# The columns of `found`, as in regions.cu.
LARGEST = 1
PEAK = 3
CELL = 4
FIELDS = 5
BYTES_PER_CELL = 15  # the map, and the nodes of its runs


def maxima_of_rows(sums: Array, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    """From (B, K, L) histograms cumulated along each row, which are overwritten."""
    xp = namespace(sums)
    count, rows, columns = sums.shape
    x, y, floor, least_area = smoothing
    x = Scales(*map(contiguous, x))
    y = Scales(*map(contiguous, y))
    words = rows * blocks(columns, 32)  # of 32 bits, one for each cell above the threshold
    above = xp.empty((count, words), dtype=xp.uint32)
    overall = xp.empty(count, dtype=xp.float64)
    found = xp.zeros((count, FIELDS), dtype=xp.uint64)
    threads = 32 if columns <= 32 else 64
    totals = sums[:, :, -1].sum(axis=1)
    rule = (float(floor), MARGIN, int(keep_maps), totals)
    args = (sums, rows, columns, *x, *y, *rule, above, found, overall)
    launch("regions.cu:scan_columns", count * blocks(columns, threads), threads, args)

    nodes = [xp.empty((count, words, 16), dtype=kind) for kind in (xp.uint32, xp.uint64)]
    grid = (count, min(blocks(words, 512), 4 * limits().multiprocessors))
    for step in range(6):
        marked = (sums, rows, columns, x.edges, y.edges, least_area, above)
        launch("regions.cu:label_runs", grid, 128, (step, *marked, *nodes, found))
    large = found[:, LARGEST] >= least_area
    return Maxima(
        xp.where(large, found.view(xp.float64)[:, PEAK], overall),
        xp.where(large, found.view(xp.int64)[:, CELL], rows * columns - 1),
        sums if keep_maps else xp.empty((0, rows, columns), dtype=xp.float64),
    )


def smoothed_maxima(histograms: Array, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    return maxima_of_rows(contiguous(histograms.cumsum(axis=2)), smoothing, keep_maps)
