"""From the arguments of a test of many pairs to two sets of variables on the same samples."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.adapters import as_features
from gpudep.features.filters import apply_filters
from gpudep.features.matrix import Features, dense
from gpudep.geometry.covariates.adjustment import adjusted
from gpudep.geometry.covariates.basis import Basis
from gpudep.geometry.covariates.regression import Regression
from gpudep.geometry.thinning import MOST_LEFT_OUT, scattered_ranks
from gpudep.inference.registry import named_test
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import Sample, is_pandas
from gpudep.inputs.covariates import Covariates
from gpudep.inputs.samples import aligned
from gpudep.runtime.devices import Place
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes, or_one_group
from gpudep.screening.design.parts import items_of
from gpudep.screening.design.sex import X, Y, kinds_of, sexes, with_sex_as_strata
from gpudep.screening.design.study import Request, Study, study_of
from gpudep.screening.pairs.variables import Design, Variables, coordinates

PROBES = 64  # phenotypes that choose the curves and strata for all
MOST_CONCENTRATION = 5  # times that of a variable whose samples all matter alike
SAMPLES_PER_RARER_TERM = 10


@dataclass(frozen=True)
class Sides:
    x: Variables
    y: Variables  # x itself, for the pairs within one set
    study: Study  # the design. Its y is a placeholder
    filtered: dict[str, int]
    notes: tuple[str, ...]


def _variables(data: Any, request: Request) -> Variables:
    """`as_features`, but a frame may mix labels with numbers."""
    table: Any = data if isinstance(data, Features) else familiar(data, "features")
    labels = np.zeros(0, dtype=bool)
    if is_pandas(table) and table.ndim == 2 and {d.kind for d in table.dtypes} - set("iuf"):
        table = table.copy(deep=False)
        labels = np.zeros(table.shape[1], dtype=bool)
        for position in np.flatnonzero([dtype.kind not in "iuf" for dtype in table.dtypes]):
            column = as_features(table.iloc[:, [position]])
            table.isetitem(position, dense(column.block(0, 1))[:, 0])
            labels[position] = column.discrete
    features = as_features(
        table if len(labels) else data, layer=request.layer, use_raw=request.use_raw
    )
    if len(labels) and not has_index(data):
        features.sample_ids = None
    return Variables(
        features, labels if len(labels) else np.full(features.n_features, features.discrete)
    )


def _on_the_same_samples(right: Features, left: Features, name: str) -> Features:
    pd = require("pandas", "screen")
    if right.n_samples != left.n_samples:
        raise ValueError(
            f"features and {name} must have the same number of samples (rows), but have shapes "
            f"{(left.n_samples, left.n_features)} and {(right.n_samples, right.n_features)}"
        )
    if left.sample_ids is None or right.sample_ids is None:
        return right
    rows = pd.Series(np.arange(right.n_samples), right.sample_ids)
    return right.select_samples(aligned(rows, name, pd.Index(left.sample_ids), "features"))


def _with_equal_units(study: Study) -> Study:
    """Small units are noisy in every variable at once, which would look like dependence."""
    if study.units is None:
        return study
    sizes = np.sort(np.bincount(study.units))
    choices = sizes[: 1 + int(MOST_LEFT_OUT * len(sizes))]
    size = choices[np.argmax(np.sqrt(choices) * (len(sizes) - np.searchsorted(sizes, choices)))]
    large = np.bincount(study.units)[study.units] >= size
    return study.on_samples(np.flatnonzero(large & (scattered_ranks(study.units) < size)))


def sides_of(features: Any, others: Any, name: str, request: Request) -> Sides:
    """`others`, whose argument is called `name`, may be None."""
    plain = replace(request, layer=None, use_raw=False)
    annotated = hasattr(others, "obsm")
    x = y = _variables(features, plain if annotated and not hasattr(features, "obsm") else request)
    if others is not None:
        y = _variables(others, request if annotated else plain)
        y = replace(y, features=_on_the_same_samples(y.features, x.features, name))
    fewest = named_test(request.test).fewest_samples
    if x.features.n_samples < fewest:
        raise ValueError(f"this test needs at least {fewest} samples, not {x.features.n_samples}")

    # Names of columns are looked up in an AnnData, and depth is that of the phenotypes.
    holder = y.features
    design = replace(plain, filters=None)
    if annotated:
        ids = np.asarray(y.features.sample_ids)
        holder = others if np.array_equal(ids, others.obs_names) else others[ids]
        design = replace(request, filters=None)
    elif hasattr(features, "obsm"):
        holder = features
        design = replace(request, filters=None)
    elif holder.sample_ids is None:
        holder = x.features if x.features.sample_ids is not None else holder
    complete = study_of(holder, np.zeros(x.features.n_samples), design)
    study = _with_equal_units(complete)
    thinned = complete.features.n_samples - study.features.n_samples
    notes = (f"{thinned:,} samples were left out, so that all units have one size.",)

    assert study.rows is not None
    used = x.features.select_samples(study.rows)
    kept, columns, filtered = apply_filters(used, request.filters)
    x = Variables(kept, x.labels[columns])
    y = x if others is None else replace(y, features=y.features.select_samples(study.rows))
    return Sides(x, y, study, filtered, notes if thinned else ())


def _within_sexes(study: Study, features: Features) -> tuple[Study, list[str]]:
    """Sex as strata, if any genotype is on X or Y."""
    if not np.isin(kinds_of(features), (X, Y)).any():
        return study, []
    sex, notes = sexes(features)
    return with_sex_as_strata(study, sex), ["Sex is a stratum, for the SNPs on X or Y.", *notes]


def _probes(y: Features, units: Codes | None) -> NDArray[np.float64]:
    """(m, PROBES or fewer): evenly spaced phenotypes, standardised, with no gaps."""
    values = np.ma.masked_invalid(
        dense(y.take(np.arange(y.n_features)[:: -(-y.n_features // PROBES)]))
    )
    scores = np.ma.filled((values - values.mean(axis=0)) / values.std(axis=0), 0.0)
    if units is None:
        return np.asarray(scores)
    return np.transpose([np.bincount(units, column) for column in scores.T])


def design_of(sides: Sides) -> tuple[Design, list[str]]:
    """The screen's regression, chosen once for all phenotypes, and notes on what was done."""
    if not named_test(sides.study.test).is_dcor:
        raise ValueError(
            f'test="{sides.study.test}" has no p-values for many pairs. Use "dcor" or "hsic", and '
            "look at the hits with gpudep.mgc"
        )
    study, notes = _within_sexes(sides.study, sides.x.features)
    items, strata = items_of(study)
    m = len(items.values)
    if m < 4:
        raise ValueError(f"this test needs at least 4 units, not {m}")
    codes = or_one_group(strata, m)
    regression = Regression.on(codes)
    kernel = study.measures[0].kernel is not None
    design = Design(regression, None if strata is None else study.strata, study.units, kernel)
    if study.covariates is not None:
        z = study.covariates if study.units is None else study.covariates.means(study.units)
        probes = Sample("every phenotype", _probes(sides.y.features, study.units))
        fitted = adjusted(probes, study.measures[1], strata, z)
        design = _with_rarer_terms(replace(design, regression=fitted.regression), sides.y, z)
        notes += fitted.notes
    return design, [*sides.notes, *notes]


def _with_rarer_terms(design: Design, y: Variables, z: Covariates) -> Design:
    """Add each function of the covariates that any one phenotype clearly follows.

    Two variables that follow a curve which the regression lacks would look dependent.
    """
    regression = design.regression
    m = len(regression.strata)
    basis = Basis(np.ascontiguousarray(z.columns.T), regression.strata)
    linear = len(basis.terms)
    penalty = 1.5 * math.log(len(y.labels) * len(basis.candidates))  # about the most by chance
    for block in y.blocks():
        embedded = coordinates(y, block, design, Place())
        spread_out = embedded.concentration < MOST_CONCENTRATION / m  # chance would rule the others
        points = embedded.points[spread_out]
        if len(points):
            basis.choose(points.reshape(-1, m), [points.shape[1]] * len(points), penalty)
    added = basis.terms[linear:][: regression.degrees // SAMPLES_PER_RARER_TERM]
    return replace(design, regression=regression.with_columns(added.T)[0])
