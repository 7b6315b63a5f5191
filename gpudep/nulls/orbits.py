"""An exact permutation null whose resamples, all together, cost Dcor one more pass over the pairs.

Each stratum is cut into orbits of up to 64 items, and a resample shifts every orbit within itself
(see `primitives.orbits`). Those shifts form a group of permutations that keep to the strata, so
the test is exact. It loses about one item's worth of power for each orbit.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpudep.nulls.permutation import Null, monte_carlo, reserve_distribution
from gpudep.nulls.resampling import Codes
from gpudep.primitives.orbits import SLOTS, Tiles, action, is_binary, orbit_sums
from gpudep.primitives.shuffle import GOLDEN, Seed, fixed_order, mix
from gpudep.runtime.arrays import Array, beside, device_of, joined, namespace
from gpudep.runtime.threads import spans
from gpudep.statistics.distance_covariance import DistanceCovariance

# Binary orbits are the fastest, so a stratum's last few items are split by their binary digits,
# unless that would cost more than one in this many of its items.
SPARED = 25
# Orbits that give up more of the freedom to permute, or have fewer versions in all, cost power.
MOST_LOST, FEWEST_VERSIONS = 0.1, 256
PASS_RESAMPLES = 1 << 14
BINARY_SECONDS, CYCLE_SECONDS = 1.1e-9, 4e-9  # on one core, for each pair beyond its distances


def _places(counts: Codes) -> Codes:
    """0, 1, 2 ... up to each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def _orbit_sizes(counts: Codes) -> Codes:
    """The size of each item's orbit, for items sorted into strata of these counts."""
    total, place = np.repeat(counts, counts), _places(counts)
    digit = np.minimum(1 << (np.frexp(place ^ total)[1] - 1), SLOTS)
    rest = total % (SLOTS // 2)
    whole = (total - place <= rest) & (SPARED * (np.bitwise_count(rest) - 1.0) > total)
    return np.where(whole, rest, digit)


def _tiled(items: Codes, sizes: Codes) -> tuple[Codes, Codes]:
    """Items in rows of 64 slots, with -1 in the idle ones, and the size of each row's orbits."""
    rows, row_sizes = [], []
    for size in sorted(np.unique(sizes).tolist(), key=lambda size: (not is_binary(size), -size)):
        chosen, width = items[sizes == size], SLOTS - SLOTS % size
        rows.append(np.full((-(-len(chosen) // width), SLOTS), -1))
        rows[-1][np.divmod(np.arange(len(chosen)), width)] = chosen
        row_sizes += [size] * len(rows[-1])
    return np.concatenate(rows), np.array(row_sizes)


@dataclass(frozen=True)
class Orbits:
    """Samples in tiles. A tile of units becomes one tile for their first members, and so on."""

    samples: Codes  # (tiles, 64), with -1 in idle slots
    sizes: Codes  # (tiles,) of the orbits
    leaders: Codes  # (tiles,) tiles with one leader always take the same version
    lost: float  # the share of the freedom to permute that the orbits give up

    @classmethod
    def of(cls, n: int, strata: Codes | None = None, units: Codes | None = None) -> "Orbits":
        """Orbits of n samples or units, in a scattered order that the design alone fixes.

        A unit shares an orbit only with units of its size, so y's centred matrix just permutes.
        """
        units = np.arange(n) if units is None else units
        members, strata = np.bincount(units), np.zeros(n, np.intp) if strata is None else strata
        counts, items = np.bincount(strata), fixed_order(n, 1)
        keys = (members.max() - members) * len(counts) + fixed_order(len(counts), 1)[strata]
        items = items[np.argsort(keys[items], kind="stable")]
        sizes = _orbit_sizes(np.unique(keys, return_counts=True)[1])
        free = np.sum(members * (1 - 1 / counts[strata]))
        lost = 1 - np.sum(members[items] * (1 - 1 / sizes)) / free if free else 0.0

        slots, sizes = _tiled(items, sizes)
        layers = members[slots[:, 0]]  # a tile's largest unit is its first
        leaders, layer = np.repeat(np.arange(len(slots)), layers), _places(layers)[:, None]
        slots = slots[leaders]
        held = (slots >= 0) & (layer < members[slots])
        places = ((np.cumsum(members) - members)[slots] + layer) * held
        samples = np.where(held, np.argsort(units, kind="stable")[places], -1)
        return cls(samples, sizes[leaders], leaders, float(lost))

    @property
    def tiles(self) -> Tiles:
        return Tiles(tuple(self.sizes.tolist()), tuple((self.samples >= 0).sum(axis=1).tolist()))

    @property
    def version_counts(self) -> Codes:
        return np.array([len(action(size).partners) for size in self.sizes.tolist()])

    @property
    def keeps_power(self) -> bool:
        first = np.unique(self.leaders, return_index=True)[1]
        versions = np.sum(((self.version_counts - 1) * (self.sizes > 1))[first])
        return bool(self.lost <= MOST_LOST and versions >= FEWEST_VERSIONS)

    def seconds(self, pair_seconds: float) -> float:
        """The cost on one core, given that of a pair's two dissimilarities."""
        every, binary = ((SLOTS * k) ** 2 / 2 for k in (len(self.sizes), self.tiles.binary))
        return every * (pair_seconds + BINARY_SECONDS) + (every - binary) * CYCLE_SECONDS

    def split(self, bounds: Codes) -> list[tuple[Codes, "Orbits"]]:
        """Blocks of whole tiles that start near `bounds`: their samples, and orbits among them."""
        held = np.bincount(self.leaders, (self.samples >= 0).sum(axis=1))
        order, block_of = fixed_order(len(held), 1), np.empty(len(held), np.intp)
        block_of[order] = np.searchsorted(bounds, np.cumsum(held[order]) - held[order] / 2)
        block_of[held < SLOTS // 2] = block_of[held.argmax()]  # too few to be left alone
        tiles = np.argsort(block_of[self.leaders], kind="stable")
        edges = np.unique(block_of[self.leaders][tiles], return_index=True)[1]

        def block(chosen: Codes) -> tuple[Codes, Orbits]:
            samples = self.samples[chosen]
            members = samples[samples >= 0]
            samples[samples >= 0] = np.arange(len(members))
            return members, Orbits(samples, self.sizes[chosen], self.leaders[chosen], self.lost)

        return [block(tiles[start:stop]) for start, stop in pairwise([*edges, len(tiles)])]

    def versions(self, seed: Seed, resamples: slice, like: Array) -> Array:
        """(tiles, 1 + resamples) uint8: the given versions, and then those of each resample."""
        xp, device = namespace(like), device_of(like)
        counts, leaders = (
            beside(column[:, None], like, xp.int64)
            for column in (self.version_counts, self.leaders)
        )
        key = mix(
            xp.arange(resamples.start, resamples.stop, dtype=xp.int64, device=device) ^ seed[0]
        )
        tweaks = mix(mix(leaders ^ seed[1]) + GOLDEN)

        def drawn(part: slice) -> Array:
            word = mix(mix(key ^ tweaks[part, :]) + tweaks[part, :])
            return xp.astype(word * counts[part, :] >> 32, xp.uint8)

        parts = [drawn(part) for part in spans(len(self.leaders), (1 << 20) // key.shape[0])]
        return xp.concat([xp.zeros_like(counts, dtype=xp.uint8), joined(parts)], axis=1)

    def changes(self, statistic: DistanceCovariance, seed: Seed, n_resamples: int) -> Array:
        """What each resample adds to a correlation whose y has one point per sample.

        It is measured from the given versions by the same arithmetic, so ties survive rounding.
        """
        x, y, like = statistic.x, statistic.y, statistic.x.effects
        xp = namespace(like)
        reserve_distribution(n_resamples, like)
        if statistic.constant:
            return xp.zeros(n_resamples, dtype=xp.float64, device=device_of(like))
        samples = beside(np.maximum(self.samples, 0).ravel(), like, xp.int32)
        index = xp.stack([side.values.codes_of(samples) for side in (x, y)])

        def drawn(resamples: slice) -> Array:
            versions = self.versions(seed, resamples, like)
            sums = orbit_sums(versions, self.tiles, index, x.entries, y.entries, x.bias)
            return sums[1:] - sums[0]

        return joined(list(map(drawn, spans(n_resamples, PASS_RESAMPLES)))) / (x.norm * y.norm)


def orbit_null(observed: float, changes: Array) -> Null:
    return monte_carlo("orbit-permutation", observed + changes, observed)
