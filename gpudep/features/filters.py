"""Leaving features out before they are tested."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.features.names import NameIndex
from gpudep.features.regions import chromosomes, in_regions
from gpudep.features.tallies import Tally, tally
from gpudep.inputs.wording import listing, not_found
from gpudep.runtime.groups import Codes

ROUNDING = 1e-12  # a frequency that equals its limit passes


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which features a screen tests. The rest cost no test, and do not count toward the FDR.

    Frequencies and counts are taken over the samples that the screen uses.

    Parameters
    ----------
    features
        Keep only the features with these names or IDs.
    regions
        Keep only the features on these chromosomes or stretches, such as ``"X"``, ``"1-22"`` or
        ``"chr6:25000000-34000000"``. Positions count from 1, and both ends are included.
    max_missing
        The largest share of samples in which a feature may be missing.
    min_maf
        The least minor allele frequency, for values from 0 to 2. Where the file gives each
        sample's sex, males count one allele on X and Y, and others count none on Y.
    min_nonzero
        The least number of samples in which a feature must be other than 0.

    Examples
    --------
    >>> import gpudep
    >>> common = gpudep.Filters(min_maf=0.01, max_missing=0.05, regions="1-22")
    >>> common.regions
    ('1-22',)
    """

    features: Collection[Any] | None = None
    regions: Collection[Any] | None = None
    max_missing: float | None = None
    min_maf: float | None = None
    min_nonzero: int | None = None

    def __post_init__(self) -> None:
        for name in ("features", "regions"):
            given = getattr(self, name)
            if given is not None:
                several = np.iterable(given) and not isinstance(given, str)
                object.__setattr__(self, name, tuple(given) if several else (given,))
        for name, most in (("max_missing", 1), ("min_maf", 0.5), ("min_nonzero", np.inf)):
            limit = getattr(self, name)
            if limit is not None and not (isinstance(limit, Real) and 0 <= float(limit) <= most):
                raise ValueError(f"{name} must be a number from 0 to {most}, not {limit!r}")
        if self.min_nonzero is not None and self.min_nonzero % 1:
            raise ValueError(f"min_nonzero is a number of samples, not {self.min_nonzero!r}")


class Filtered(NamedTuple):
    features: Features  # those that pass
    columns: Codes  # their positions among all
    removed: dict[str, int]  # by each filter that was set, of those left by the ones before


def apply_filters(features: Features, filters: Filters | None) -> Filtered:
    if filters is None:
        return Filtered(features, np.arange(features.n_features), {})
    if not isinstance(filters, Filters):
        raise TypeError(f"filters must be a gpudep.Filters, not {type(filters).__name__}")
    passes = {}  # by filter, a mask of all features
    if filters.features is not None:
        passes["features"] = _listed(features, filters.features)
    if filters.regions is not None:
        passes["regions"] = in_regions(features, list(filters.regions))
    if (filters.max_missing, filters.min_maf, filters.min_nonzero) != (None, None, None):
        candidates = np.all([np.ones(features.n_features, dtype=bool), *passes.values()], axis=0)
        passes |= _by_values(features, np.flatnonzero(candidates), filters)

    kept = np.ones(features.n_features, dtype=bool)
    removed = {}
    for name, mask in passes.items():
        removed[name] = int(np.count_nonzero(kept & ~mask))
        kept &= mask
    if not kept.any():
        counts = ", ".join(f"{name} removed {count:,}" for name, count in removed.items())
        raise ValueError(f"no feature passes the filters: {counts}")
    passing = features if kept.all() else features.select_features(kept)
    return Filtered(passing, np.flatnonzero(kept), removed)


def _listed(features: Features, names: Collection[Any]) -> NDArray[np.bool_]:
    index = NameIndex(features, names)
    listed = np.zeros(features.n_features, dtype=bool)
    listed[index.positions(names)] = True
    unknown = index.unknown()
    if unknown and not listed.any():
        raise ValueError(not_found("feature", unknown[0], features.names[:50_000], "the data"))
    if unknown:
        message = f"{len(unknown):,} of the listed features are not in the data: {listing(unknown)}"
        warnings.warn(message, stacklevel=2)
    return listed


def _by_values(
    features: Features, columns: Codes, filters: Filters
) -> dict[str, NDArray[np.bool_]]:
    """The masks of the filters that read values. Only the features in `columns` are read."""
    if features.discrete and (filters.min_maf, filters.min_nonzero) != (None, None):
        raise ValueError("min_maf and min_nonzero need numbers, but the features are labels")
    counts = tally(features, columns)
    missing, frequency = _shares(features, columns, counts)
    passes = {}
    if filters.max_missing is not None:
        passes["max_missing"] = missing <= filters.max_missing + ROUNDING
    if filters.min_maf is not None:
        if counts.beyond_alleles.any():
            raise ValueError(
                "a minor allele frequency needs values from 0 to 2, with missing ones as NaN, but "
                f"{listing(features.names[counts.beyond_alleles], 3)} have others"
            )
        passes["min_maf"] = np.minimum(frequency, 1 - frequency) >= filters.min_maf - ROUNDING
    if filters.min_nonzero is not None:
        passes["min_nonzero"] = counts.nonzero >= filters.min_nonzero
    return passes


def _shares(features: Features, columns: Codes, counts: Tally) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each feature's share of missing values, and its allele's frequency."""
    missing = 1 - counts.present / features.n_samples
    alleles = 2.0 * counts.present
    copies = counts.total.copy()
    if features.sex is not None and 1 in features.sex and "chromosome" in features.annotations:
        codes, names = chromosomes(features)
        chromosome = np.array(names)[codes[columns]]
        on_x = columns[chromosome == "X"]
        on_y = columns[chromosome == "Y"]
        males = features.select_samples(features.sex == 1)
        in_males = tally(males, np.union1d(on_x, on_y))
        # PLINK stores a male's one allele as two.
        alleles[on_x] -= in_males.present[on_x]
        copies[on_x] -= in_males.total[on_x] / 2
        alleles[on_y] = in_males.present[on_y]
        copies[on_y] = in_males.total[on_y] / 2
        missing[on_y] = 1 - in_males.present[on_y] / males.n_samples
    return missing, copies / np.maximum(alleles, 1)
