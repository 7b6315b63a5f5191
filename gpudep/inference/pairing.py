"""The step every two-variable test starts with: from its arguments to a checked, placed pair."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Measure
from gpudep.geometry.strata import shifted
from gpudep.geometry.thinning import kept_rows
from gpudep.geometry.units import between_units
from gpudep.inputs.covariates import Covariates, covariate_columns, design_matrix
from gpudep.inputs.samples import complete_samples, samples_at
from gpudep.inputs.strata import crossed
from gpudep.nulls.resampling import RandomSource, Shuffles, check_design, draw_seed, label_codes
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.devices import Execution, Place, home
from gpudep.runtime.groups import Codes, renumbered


@dataclass(frozen=True)
class Design:
    """The keywords that say which samples count, and which may trade places."""

    strata: Any = None
    units: Any = None
    nan_policy: str = "raise"
    rng: RandomSource = None
    covariates: Any = None


@dataclass(frozen=True)
class Pair:
    """Two variables on the device that does the work. With `units`, its samples are the units."""

    x: Dissimilarity
    y: Dissimilarity
    shuffles: Shuffles
    strata: Codes | None
    home: Place  # where results go
    z: Dissimilarity | None = None
    sizes: dict[str, Any] = field(default_factory=dict)  # the fields of a Result that count samples
    covariates: Covariates | None = None  # on the host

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

    # 1. Keep the samples that have every variable.
    by_name = dict(zip((first, second, "z"), measures, strict=False))
    square = [name for name in by_name if by_name[name].precomputed]
    columns = {} if design.covariates is None else _named_apart(design.covariates)
    groupings = {"strata": crossed(design.strata), "units": design.units}
    samples = complete_samples(
        {first: x, second: y, "z": z, **groupings, **columns},
        nan_policy=design.nan_policy,
        discrete=["strata", "units", *(name for name in by_name if by_name[name].discrete)],
        square=square,
    )
    complete = samples[first].values.shape[0]
    if complete < fewest:
        raise ValueError(
            f"{first} and {second} need at least {fewest} complete samples for this test, "
            f"not {complete}"
        )

    # 2. With units, x keeps a row for each sample, and all else gets one for each unit.
    strata = label_codes(samples.get("strata"))
    units = label_codes(samples.get("units"))
    check_design(samples[second], strata, units)
    sizes: dict[str, Any] = {"n": complete}
    sample_strata = strata
    on_host = [replace(samples[name], values=to_numpy(samples[name].values)) for name in columns]
    covariates = design_matrix(on_host)
    if units is not None:
        rows = kept_rows(units, samples[second], strata)
        _, first_rows, units = np.unique(units[rows], return_index=True, return_inverse=True)
        if len(first_rows) < fewest:
            raise ValueError(f"this test needs at least {fewest} units, not {len(first_rows)}")
        sizes = {"n": len(rows), "n_units": len(first_rows), "n_thinned": complete - len(rows)}
        samples[first] = samples_at(samples[first], rows)
        samples[second] = samples_at(samples[second], rows[first_rows])
        covariates = covariates and covariates.at(rows).means(units)
        if strata is not None:
            sample_strata = renumbered(strata[rows])
            strata = sample_strata[first_rows]
    if strata is not None and not strata.any():  # one stratum
        strata = sample_strata = None
    seed = draw_seed(design.rng)

    # 3. Move to the device, and measure the dissimilarities.
    with execution.running((x, y, z), cpu_seconds(sizes["n"])) as place:

        def measured(name: str, strata: Codes | None) -> Dissimilarity:
            sample = replace(samples[name], values=place.put(samples[name].values))
            return by_name[name].of(shifted(sample, by_name[name], strata))

        dx = measured(first, sample_strata)
        if units is not None:
            dx = between_units(dx, units, for_ranks=by_name[first].for_ranks)
        dy = measured(second, strata)
        dz = measured("z", strata) if "z" in by_name else None
        shuffles = Shuffles.of(dy.n, seed, dy.points, strata)
        yield Pair(dx, dy, shuffles, strata, home((x, y, z)), dz, sizes, covariates)


def _named_apart(covariates: Any) -> dict[str, Any]:
    """The columns, under names that neither repeat nor clash with those of the variables."""
    columns = covariate_columns(covariates)
    if not columns:
        raise ValueError("covariates has no columns. Pass None for no covariates")
    if len(dict(columns)) < len(columns):
        return {f"covariates[{k}]": column for k, (_, column) in enumerate(columns)}
    return {f"covariates[{name!r}]": column for name, column in columns}
