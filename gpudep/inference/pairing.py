"""The step every two-variable test starts with: from its arguments to a checked, placed pair."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Measure
from gpudep.geometry.strata import shifted
from gpudep.inputs.samples import complete_samples, samples_at
from gpudep.nulls.resampling import (
    Codes,
    RandomSource,
    Shuffles,
    draw_seed,
    first_members,
    label_codes,
    shuffled_strata,
)
from gpudep.runtime.arrays import Array
from gpudep.runtime.devices import Execution, Place, home


@dataclass(frozen=True)
class Design:
    """The keywords that say which samples count, and which may trade places."""

    strata: Any = None
    units: Any = None
    nan_policy: str = "raise"
    rng: RandomSource = None


@dataclass(frozen=True)
class Pair:
    """Two variables on the device that does the work."""

    x: Dissimilarity
    y: Dissimilarity  # one point per unit, if there are units
    shuffles: Shuffles  # of y's points
    strata: Codes | None  # of y's points
    units: Array | None  # (n,) int32: each sample's unit
    home: Place  # where results go
    z: Dissimilarity | None = None
    kept: Any = None  # which of the given rows remain, if some were dropped

    @property
    def n(self) -> int:
        return self.x.n


@contextmanager
def paired(
    x: Any,
    y: Any,
    measures: tuple[Measure, ...],
    design: Design,
    execution: Execution,
    *,
    fewest: int,
    cpu_seconds: Callable[[int], float],
    z: Any = None,
    names: tuple[str, str] = ("x", "y"),
) -> Iterator[Pair]:
    """Yield the pair, with its device, workers and progress setting in force.

    `cpu_seconds(n)` is a rough cost on one core, for `device="auto"`. A third measure is z's.
    `names` are what the caller knows x and y by.
    """
    first, second = names
    if x is None or y is None:
        raise TypeError(f"{first if x is None else second} must be an array of samples, not None")
    by_name = dict(zip((first, second, "z"), measures, strict=False))
    samples = complete_samples(
        {first: x, second: y, "z": z, "strata": design.strata, "units": design.units},
        nan_policy=design.nan_policy,
        discrete=["strata", "units", *(name for name in by_name if by_name[name].discrete)],
        square=[name for name in by_name if by_name[name].precomputed],
    )
    n = samples[first].values.shape[0]
    if n < fewest:
        raise ValueError(
            f"{first} and {second} need at least {fewest} complete samples for this test, not {n}"
        )
    units = label_codes(samples.get("units"))
    sample_strata = label_codes(samples.get("strata"))
    strata = shuffled_strata(samples[second], sample_strata, units)
    if strata is not None and not strata.any():  # one stratum
        strata = sample_strata = None
    if units is not None:
        square = by_name[second].precomputed
        samples[second] = samples_at(samples[second], first_members(units), square)
    seed = draw_seed(design.rng)

    with execution.running((x, y, z), cpu_seconds(n)) as place:

        def measured(name: str) -> Dissimilarity:
            sample = replace(samples[name], values=place.put(samples[name].values))
            own_strata = strata if name == second else sample_strata
            return by_name[name].of(shifted(sample, by_name[name], own_strata))

        dx, dy, *dz = map(measured, by_name)
        shuffles = Shuffles.of(dy.n, seed, dy.points, strata)
        placed_units = None if units is None else place.put(units.astype("int32"))
        third, kept = dz[0] if dz else None, samples[first].kept
        yield Pair(dx, dy, shuffles, strata, placed_units, home((x, y, z)), third, kept)
