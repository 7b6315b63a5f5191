"""Features as their distinct values, and the samples that hold each."""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, beside, namespace, sum_by_bin
from gpudep.runtime.runs import owners, run_starts, runs_at

# PLINK's two-bit codes of no, one and two copies of an allele, and of a missing call.
GENOTYPE_CODES = (3, 2, 0, 1)


class Levels(NamedTuple):
    """F features on n samples, with L levels (distinct values) in all.

    Each feature's median is its baseline, with the value 0. Samples at the baseline are not listed,
    so sparse counts and rare variants cost only their other samples.
    """

    values: Array  # (L,) float64, ascending within a feature
    counts: Array  # (L,) int64: the samples at each level, listed or not
    starts: Array  # (F + 1,) int64: each feature's first level
    rows: Array  # int32: the listed samples, level by level
    row_starts: Array  # (L + 1,) int64: each level's first place in `rows`
    missing: Array  # int32: the samples without a value, feature by feature
    missing_starts: Array  # (F + 1,) int64

    @property
    def n_features(self) -> int:
        return int(self.starts.shape[0]) - 1

    def baselines(self) -> Array:
        """(F,) levels."""
        return namespace(self.values).nonzero(self.values == 0)[0]

    def listed(self) -> Array:
        """(F,) counts of samples."""
        return namespace(self.values).diff(self.row_starts[self.starts])

    def of_samples(self, n: int) -> Array:
        """(F, n) int32: each sample's level, from 0 in each feature. Missing is the baseline."""
        xp = namespace(self.values)
        baselines = self.baselines()
        level = owners(self.row_starts)
        feature = owners(self.starts)[level]
        steps = xp.astype(level - baselines[feature], xp.float64)
        steps = sum_by_bin(feature * n + self.rows, steps, self.n_features * n)
        steps = xp.astype(xp.reshape(steps, (-1, n)), xp.int64)
        return xp.astype((baselines - self.starts[:-1])[:, None] + steps, xp.int32)

    def take(self, chosen: Array) -> "Levels":
        """Some features, by their ascending positions on the host."""
        if len(chosen) == self.n_features:
            return self
        features = beside(chosen, self.values)
        level, starts = runs_at(self.starts, features)
        listed, row_starts = runs_at(self.row_starts, level)
        missing, missing_starts = runs_at(self.missing_starts, features)
        return Levels(
            values=self.values[level],
            counts=self.counts[level],
            starts=starts,
            rows=self.rows[listed],
            row_starts=row_starts,
            missing=self.missing[missing],
            missing_starts=missing_starts,
        )

    @classmethod
    def joined(cls, parts: list["Levels"]) -> "Levels":
        xp = namespace(parts[0].values)
        fields = []
        for name, arrays in zip(cls._fields, zip(*parts, strict=True), strict=True):
            if name.endswith("starts"):
                fields.append(run_starts(xp.concat([xp.diff(starts) for starts in arrays])))
            else:
                fields.append(xp.concat(arrays))
        return cls(*fields)


def _unpacked(codes: Array, stored: int) -> Array:
    """(F, stored) two-bit codes."""
    xp = namespace(codes)
    shifts = xp.arange(0, 8, 2, dtype=xp.uint8)
    return xp.reshape((codes[:, :, None] >> shifts) & 3, (codes.shape[0], -1))[:, :stored]


@primitive
def genotype_counts(codes: Array, rows: Array) -> Array:
    """(F, 4) int64: how many samples have each of GENOTYPE_CODES.

    `codes` is (F, bytes), as in a .bed file. `rows` is (stored,) int32: each stored sample's row in
    the study, or -1 if it is left out.
    """
    xp = namespace(codes)
    calls = _unpacked(codes, rows.shape[0])
    counts = [xp.count_nonzero((calls == code) & (rows >= 0), axis=1) for code in GENOTYPE_CODES]
    return xp.astype(xp.stack(counts, axis=1), xp.int64)


@primitive
def genotype_rows(codes: Array, rows: Array, listed: Array) -> Array:
    """int32: the samples with each of GENOTYPE_CODES, variant by variant, in stored order.

    `listed` is (F, 4): the counts of `genotype_counts`, with 0 for the codes to leave out.
    """
    xp = namespace(codes)
    calls = _unpacked(codes, rows.shape[0])
    wanted = xp.asarray(GENOTYPE_CODES, dtype=xp.uint8)[:, None]
    found = (calls[:, None, :] == wanted) & (listed[:, :, None] > 0) & (rows >= 0)
    return xp.take(rows, xp.nonzero(found)[2])


@primitive
def distances_of_rank(
    values: Array, starts: Array, left: Array, right: Array, ranks: Array
) -> Array:
    """(F, 2): each feature's distance of a rank from 0, and that of the next rank.

    A pair has one sample from a set with `left` (L,) samples at each level, and the other from a
    set with `right`. A rank beyond all pairs has the feature's range.
    """
    xp = namespace(values)
    found = []
    for feature, rank in enumerate(xp.unstack(ranks)):
        own = slice(int(starts[feature]), int(starts[feature + 1]))
        distances = xp.reshape(xp.abs(values[own, None] - values[own]), (-1,))
        order = xp.argsort(distances)
        pairs = xp.take(xp.reshape(left[own, None] * right[own], (-1,)), order)
        places = xp.searchsorted(xp.cumulative_sum(pairs)[:-1], rank + xp.arange(2), side="right")
        found.append(xp.take(distances, xp.take(order, places)))
    return xp.stack(found)
