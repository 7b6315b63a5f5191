"""A table's tail probability by formula, and how far that formula can be trusted.

In large samples Dcov is a weighted sum of χ², whose tail the saddlepoint gives (Kuonen, 1999). A
large value arises along some direction of y, against the feature's leading eigenfunction. The
normal tail along such directions is replaced by the large-deviation rate of the actual values,
which is where sparse features and small classes differ from the limit.
"""

import math

import numpy as np

from gpudep.nulls.tables.binning import MOST_AXES, Classes, Table
from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.runtime.arrays import Array

FREE_DRAWS, POLE_DRAWS, MOST_POLES = 12, 5, 32
# The legacy generator's stream is frozen, so these never change with NumPy's version.
_DIRECTIONS = np.random.RandomState(0).normal(
    size=(FREE_DRAWS + POLE_DRAWS * MOST_POLES, MOST_AXES)
)
MOST_SCORES = 64  # of y along one direction
DRAWS = _DIRECTIONS.reshape(-1, 2 * MOST_AXES)
LEADING = 0.25  # y's axes with at least this share of the largest eigenvalue


@inline
def _total(values: Array) -> float:
    """`values.sum()`, which takes numba far longer to compile."""
    running = 0.0
    for value in values:
        running += value
    return running


@summing_loop
def _leading(kernel: Array, shares: Array, u: Array) -> tuple[float, float, float]:
    """The centred kernel's top eigenvalue, its trace, and the root sum of squares of the others."""
    bins, rows, image, mean = len(u), np.zeros(len(u)), np.empty(len(u)), 0.0
    for l in range(bins):
        for other in range(bins):
            rows[l] += kernel[l, other] * shares[other]
        mean += rows[l] * shares[l]
    centred, squares, trace, size = np.empty((bins, bins)), 0.0, 0.0, 0.0
    for l in range(bins):
        for other in range(bins):
            centred[l, other] = kernel[l, other] - rows[l] - rows[other] + mean
            squares += shares[l] * shares[other] * centred[l, other] ** 2
        trace += shares[l] * centred[l, l]
        u[l] = kernel[l, 1] - kernel[l, bins - 1] / 2 + (l == 0) * 0.01
    for _ in range(12):
        size = 0.0
        for l in range(bins):
            entry = 0.0
            for other in range(bins):
                entry += centred[l, other] * shares[other] * u[other]
            image[l], size = entry, size + shares[l] * entry * entry
        size = math.sqrt(size)
        for l in range(bins):
            u[l] = image[l] / size
    return size, trace, math.sqrt(max(squares - size * size, 0.0))


@loop
def chi_squares(weights: Array, shifts: Array, target: float) -> tuple[float, float]:
    """The log chance that Σ w (z² - 1) + 2 √shift z reaches a target, and its saddlepoint."""
    top = 0.0
    for w in weights:
        top = max(top, w)
    s = (1 - top / (target + top)) / (2 * top)  # Newton's steps fall from here to the root
    for _ in range(80):
        value = slope = curve = 0.0
        for j, w in enumerate(weights):
            free = 1 - 2 * s * w
            value += 2 * s * s * shifts[j] / free - math.log(free) / 2 - s * w
            slope += 2 * s * (1 + free) * shifts[j] / free**2 + w / free - w
            curve += 4 * shifts[j] / free**3 + 2 * (w / free) ** 2
        if slope - target < 1e-6 * target:
            break
        s -= (slope - target) / curve
    root = math.sqrt(2 * (s * target - value))
    z = root + math.log(s * math.sqrt(curve) / root) / root
    if z < 30:
        return math.log(math.erfc(z / math.sqrt(2)) / 2), s
    return -z * z / 2 - math.log(z * math.sqrt(2 * math.pi)), s


@inline
def _exp(x: float) -> float:
    """Close enough to the exponential, and it vectorises."""
    x = max(x, -64.0) / 64
    x = 1 + x * (1 + x * (1 / 2 + x / 6))
    for _ in range(6):
        x *= x
    return x


@summing_loop
def _rate(u: Array, members: Array, v: Array, shares: Array, target: float, room: Array) -> float:
    """Minus the log chance, to first order, that Σ u_i v_i reaches the target."""
    reach = low = high = n = 0.0
    for score in v:
        low, high = min(low, score), max(high, score)
    for l in range(len(u)):
        reach, n = max(reach, max(u[l] * high, u[l] * low)), n + members[l]
    tilt, best = min(target / n, 3 / reach), 0.0
    for _ in range(12):
        for l in range(len(u)):
            room[0, l] = room[1, l] = room[2, l] = 0.0
        for c in range(len(v)):
            for l in range(len(u)):
                score = u[l] * v[c]
                mass = shares[c] * _exp(tilt * (score - max(u[l] * high, u[l] * low)))
                room[0, l] += mass
                room[1, l] += mass * score
                room[2, l] += mass * score * score
        value = slope = curve = 0.0
        for l in range(len(u)):
            mean = room[1, l] / room[0, l]
            value += members[l] * (math.log(room[0, l]) + tilt * max(u[l] * high, u[l] * low))
            slope += members[l] * mean
            curve += members[l] * (room[2, l] / room[0, l] - mean * mean)
        if slope <= 0 or curve <= 1e-9 * reach * reach:
            break
        rate, gain = tilt * target - value, (target - slope) ** 2 / (2 * curve)
        if gain < 0.1 + 0.02 * rate and abs(target - slope) < tilt * curve:
            return rate + gain
        best = tilt * slope - value
        tilt *= min(max((target / slope) ** (slope / (tilt * curve)), 0.4), 2.5)
    return best  # the target is out of reach, and this is the rate of the most that is not


@inline
def _pool(v: Array, shares: Array, means: Array, masses: Array) -> None:
    """Gather the classes into `len(means)` ranges of their scores, if there are more of them."""
    low = high = 0.0
    for score in v:
        low, high = min(low, score), max(high, score)
    for c in range(len(means)):
        means[c] = masses[c] = 0.0
    for c in range(len(v)):
        pool = c if len(v) == len(means) else int((v[c] - low) / (high - low) * (len(means) - 0.5))
        means[pool], masses[pool] = means[pool] + shares[c] * v[c], masses[pool] + shares[c]
    for c in range(len(means)):
        means[c] /= max(masses[c], 1e-300)


@inline
def _log_sum(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@loop
def _over_directions(
    u: Array, members: Array, y: Classes, shares: Array, weights: Array, s: float
) -> tuple[float, float]:
    """The log ratio of the actual tail to the normal one, and y's kurtosis where it matters.

    Both tails are averages over the directions of y's leading axes. The normal one gathers
    along the first axes, and the actual one often along single classes, so directions are drawn
    near each of those and weighted by their density.
    """
    r, k, n = len(weights), len(shares), _total(members)
    spread, d, v, room = np.empty(r), np.empty(r), np.empty(k), np.empty((3, len(u)))
    means, masses = np.empty(min(k, MOST_SCORES)), np.empty(min(k, MOST_SCORES))
    needed, volume = 0.0, 1.0
    for axis in range(r):
        spread[axis] = 1 / (1 - 2 * s * weights[axis])
        needed, volume = needed + weights[axis] * spread[axis], volume * math.sqrt(spread[axis])
    poles = np.empty((k if r > 1 and k <= MOST_POLES else 0, r))
    for c in range(len(poles)):
        length = 1e-300
        for axis in range(r):
            length += y.axes[axis, c] ** 2
        for axis in range(r):
            poles[c, axis] = y.axes[axis, c] / math.sqrt(length)
    free, stretch = FREE_DRAWS if r > 1 else 1, math.sqrt(1 + needed / weights[0])
    actual, normal, fourth = -1e300, -1e300, 0.0
    for draw in range(free + POLE_DRAWS * len(poles)):
        pole, along, length = (draw - free) // POLE_DRAWS, 0.0, 0.0
        for axis in range(r if pole >= 0 else 0):
            along += (stretch - 1) * _DIRECTIONS[draw, axis] * poles[pole, axis]
        for axis in range(r):
            g = _DIRECTIONS[draw, axis]
            d[axis] = g * math.sqrt(spread[axis]) if pole < 0 else g + along * poles[pole, axis]
            length += d[axis] ** 2
        v[:], carried, form = 0, 0.0, 0.0
        for axis in range(r):
            d[axis] /= math.sqrt(length)
            carried, form = (
                carried + weights[axis] * d[axis] ** 2,
                form + d[axis] ** 2 / spread[axis],
            )
            for c in range(k):
                v[c] += d[axis] * y.axes[axis, c]
        density = free * form ** (-r / 2) / volume  # of angular central Gaussians
        for c in range(len(poles)):
            along = 0.0
            for axis in range(r):
                along += d[axis] * poles[c, axis]
            density += POLE_DRAWS * (1 - (1 - stretch**-2) * along**2) ** (-r / 2) / stretch
        for c in range(k if pole < 0 else 0):
            fourth += shares[c] * v[c] ** 4 / free
        half = needed / carried / 2
        _pool(v, shares, means, masses)
        for _ in range(2):
            rate = max(_rate(u, members, means, masses, math.sqrt(2 * half * n), room), 1.0)
            actual = _log_sum(actual, (r / 2 - 1) * math.log(rate) - rate - math.log(density))
            normal = _log_sum(normal, (r / 2 - 1) * math.log(half) - half - math.log(density))
            for c in range(len(means)):
                means[c] = -means[c]
    return actual - normal, fourth


@loop
def approximate(
    table: Table, y: Classes, observed: float, confounded: float
) -> tuple[float, float, bool]:
    """The log p-value, how many samples in effect decide it, and whether strata have raised it.

    `observed` is the pair sum before binning, which moves it far more than it moves the null.
    `confounded` is that of the table that strata alone would give, or 0.
    """
    bins, k = table.counts.shape
    members, shares, n = np.zeros(bins), np.zeros(k), 0.0
    for l in range(bins):
        for c in range(k):
            members[l], n = members[l] + table.counts[l, c], n + table.counts[l, c]
            shares[c] += y.counts[c] / len(y.codes) / bins
    u, bin_shares = np.empty(bins), np.empty(bins)
    for l in range(bins):
        bin_shares[l] = members[l] / n
    first, trace, second = _leading(table.kernel, bin_shares, u)
    # Sums of this kind are squared lengths, so strata account for at most this much.
    offset, whole = trace * _total(y.sizes), 2 * observed / n
    root = math.sqrt(max(whole + offset, 0.0)) - math.sqrt(2 * max(confounded, 0.0) / n)
    target, axes = root * abs(root) - offset, len(y.sizes)
    if not (axes and target > first * y.sizes[0] > 0):
        return 0.0, 0.0, True
    weights = np.empty(2 * axes)
    for axis in range(axes):
        weights[axis], weights[axes + axis] = first * y.sizes[axis], second * y.sizes[axis]
    log_p, s = chi_squares(weights, np.zeros(len(weights)), target)

    while y.sizes[axes - 1] < LEADING * y.sizes[0]:
        axes -= 1
    factor, fourth = _over_directions(u, members, y, shares, weights[:axes], s)
    x_fourth = 0.0
    for l in range(bins):
        x_fourth += members[l] * u[l] ** 4 / n
    # The rate lets class sizes vary, which matters for a small class even if the feature is dense.
    return log_p + factor, n / (max(x_fourth, 20.0) * fourth), s * (whole - target) >= 0.5
