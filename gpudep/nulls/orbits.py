"""An exact permutation null whose resamples, all together, cost Dcor one more pass over the pairs.

Each stratum is cut into orbits of up to 64 items, and a resample shifts every orbit within itself
(see `primitives.orbits`). Those shifts form a group of permutations that keep to the strata, so
the test is exact. It loses about one item's worth of power for each orbit.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpudep.geometry.strata import scattered
from gpudep.nulls.permutation import Null, monte_carlo, reserve_distribution
from gpudep.nulls.resampling import others_within
from gpudep.planning.dcor import FEWEST_SHIFTED, FEWEST_SHIFTS, MOST_LOST
from gpudep.primitives.orbits import SLOTS, Tiles, action, is_binary, orbit_sums
from gpudep.primitives.shuffle import GOLDEN, Seed, mix
from gpudep.runtime.arrays import Array, beside, device_of, joined, lookup, namespace
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes, or_one_group
from gpudep.runtime.runs import places_in_runs
from gpudep.runtime.threads import spans
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.dcor.stratum_effects import StratumEffects
from gpudep.statistics.dcor.variable import Variable

# Binary orbits are the fastest, so a stratum's last few items are split by their binary digits,
# unless that would cost more than one in this many of its items.
SPARED = 25
PASS_RESAMPLES = 1 << 14  # that one pass over the pairs serves


def _orbit_sizes(counts: Codes) -> Codes:
    """The size of each item's orbit, for items sorted into strata of these counts."""
    total = np.repeat(counts, counts)
    place = places_in_runs(counts)
    # The highest bit in which the two differ is the binary digit of the total that holds the item.
    digit = np.minimum(1 << (np.frexp(place ^ total)[1] - 1), SLOTS)
    rest = total % (SLOTS // 2)  # the stratum's last few items
    extra_orbits = np.bitwise_count(rest) - 1.0  # if those are split. Each costs one item
    in_a_cycle = (total - place <= rest) & (SPARED * extra_orbits > total)
    return np.where(in_a_cycle, rest, digit)


def _tiled(items: Codes, sizes: Codes) -> tuple[Codes, Codes]:
    """Items in rows of 64 slots, with -1 in the idle ones, and the size of each row's orbits."""
    rows = []
    row_sizes = []
    for size in sorted(np.unique(sizes).tolist(), key=lambda size: (not is_binary(size), -size)):
        chosen = items[sizes == size]
        width = SLOTS - SLOTS % size
        tiles = np.full((math.ceil(len(chosen) / width), SLOTS), -1)
        tiles[np.divmod(np.arange(len(chosen)), width)] = chosen
        rows.append(tiles)
        row_sizes += [size] * len(tiles)
    return np.concatenate(rows), np.array(row_sizes)


@dataclass(frozen=True)
class Orbits:
    """Samples in tiles."""

    samples: Codes  # (tiles, 64), with -1 in idle slots
    sizes: Codes  # (tiles,) of the orbits
    lost: float  # the share of the freedom to permute that the orbits give up

    @classmethod
    def of(cls, n: int, strata: Codes | None = None) -> "Orbits":
        """Orbits of n samples, in a scattered order that the design alone fixes."""
        items, counts = scattered(or_one_group(strata, n))
        sizes = _orbit_sizes(counts)
        free = n - len(counts)
        lost = 1 - np.sum(1 - 1 / sizes) / free if free else 0.0
        return cls(*_tiled(items, sizes), float(lost))

    @property
    def tiles(self) -> Tiles:
        return Tiles(tuple(self.sizes.tolist()), tuple((self.samples >= 0).sum(axis=1).tolist()))

    @property
    def shift_counts(self) -> Codes:
        return np.array([len(action(size).partners) for size in self.sizes.tolist()])

    @property
    def keeps_power(self) -> bool:
        shifts = np.sum((self.shift_counts - 1) * (self.sizes > 1))
        return bool(self.lost <= MOST_LOST and shifts >= FEWEST_SHIFTS)

    def shifts(self, seed: Seed, resamples: slice, like: Array) -> Array:
        """(tiles, 1 + resamples) uint8: no shift, and then the shifts of each resample."""
        xp = namespace(like)
        device = device_of(like)
        counts = beside(self.shift_counts[:, None], like, xp.int64)
        tiles = xp.arange(len(self.sizes), dtype=xp.int64, device=device)[:, None]
        numbers = xp.arange(resamples.start, resamples.stop, dtype=xp.int64, device=device)
        # A shift is a hash of the seed, the resample and the tile, so any device gives the same.
        key = mix(numbers ^ seed[0])
        tweaks = mix(mix(tiles ^ seed[1]) + GOLDEN)

        def drawn(part: slice) -> Array:
            uniform = mix(mix(key ^ tweaks[part, :]) + tweaks[part, :])  # below 2³²
            return xp.astype(uniform * counts[part, :] >> 32, xp.uint8)

        parts = list(map(drawn, blocks(len(self.sizes), like, item_bytes=32 * key.shape[0])))
        return xp.concat([xp.zeros_like(counts, dtype=xp.uint8), joined(parts)], axis=1)

    def changes(self, statistic: DistanceCovariance, seed: Seed, n_resamples: int) -> Array:
        """What each resample adds to the correlation.

        It is measured from the unshifted samples by the same arithmetic, so ties survive rounding.
        """
        x = statistic.x
        y = statistic.y
        like = x.effects
        xp = namespace(like)
        reserve_distribution(n_resamples, like)
        if statistic.constant:
            return xp.zeros(n_resamples, dtype=xp.float64, device=device_of(like))
        samples = beside(np.maximum(self.samples, 0).ravel(), like, xp.int32)
        index = xp.stack([side.variable.codes_of(samples) for side in (x, y)])
        effects = statistic.effects
        removed = None if effects is None else self._removed_sums(effects, samples)

        def drawn(resamples: slice) -> Array:
            shifts = self.shifts(seed, resamples, like)
            sums = orbit_sums(shifts, self.tiles, index, x.entries, y.entries, x.bias)
            if removed is not None:
                for tiles in blocks(len(self.sizes), like, item_bytes=32 * shifts.shape[1]):
                    taken = xp.astype(shifts[tiles, :], xp.int64)
                    sums -= xp.sum(xp.take_along_axis(removed[tiles, :], taken, axis=1), axis=0)
            return sums[1:] - sums[0]

        changes = joined(list(map(drawn, spans(n_resamples, PASS_RESAMPLES))))
        return statistic.without_rounding(changes / statistic.norm)

    def _removed_sums(self, effects: StratumEffects, samples: Array) -> Array:
        """(tiles, 64): what centring by strata takes from the sum, for each tile and shift."""
        xp = namespace(samples)
        n = len(effects.order)
        # The permutation in which every tile takes shift s. Idle slots write to an extra column.
        index = np.tile(np.arange(n + 1, dtype=np.int32), (SLOTS, 1))
        for size in np.unique(self.sizes).tolist():
            tiles = self.samples[self.sizes == size]
            partners = action(size).partners
            shifts, slots = partners.shape
            index[:shifts, tiles[:, :slots]] = tiles[:, partners].swapaxes(0, 1)
        terms = effects.terms(beside(index[:, :n], samples))
        by_slot = xp.take(terms, lookup(effects.place, samples), axis=1)
        by_slot *= beside(self.samples.ravel() >= 0, samples, xp.float64)
        return xp.sum(xp.reshape(by_slot, (SLOTS, -1, SLOTS)), axis=2).T


def orbits_keep_power(x: Variable, y: Variable, strata: Codes | None) -> bool:
    """Whether they do so in all, and among the strata in which both x and y vary."""
    n = x.n
    strata = or_one_group(strata, n)
    others = others_within(strata, x.codes, y.codes)
    if others.sum() < FEWEST_SHIFTED or not Orbits.of(n, strata).keeps_power:
        return False
    varied = others[strata] > 0
    rest_alone = np.where(varied, strata, len(others) + np.arange(n))
    return bool(varied.all()) or Orbits.of(n, rest_alone).keeps_power


def orbit_null(observed: float, changes: Array) -> Null:
    return monte_carlo("orbit-permutation", observed + changes, observed)
