"""The one regression that adjusts every column. A screen would choose one for each phenotype."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features, dense
from gpudep.geometry.concentration import concentration
from gpudep.geometry.covariates.adjustment import adjusted
from gpudep.geometry.covariates.basis import Basis
from gpudep.geometry.covariates.regression import Regression
from gpudep.inputs.conversion import Sample
from gpudep.inputs.covariates import Covariates
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes, or_one_group, sums_by_group
from gpudep.screening.design.sex import X, Y, kinds_of, sexes, with_sex_as_strata
from gpudep.screening.pairs.columns import Columns, TwoTables
from gpudep.screening.pairs.coordinates import Embedder

PROBES = 64  # phenotypes that choose the curves and strata for all
MOST_CONCENTRATION = 5  # times that of a column whose samples all matter alike
SAMPLES_PER_RARER_TERM = 10


def embedder_for(tables: TwoTables) -> tuple[Embedder, list[str]]:
    """How to embed and adjust the columns of both tables, and notes on what was done."""
    study = tables.study
    notes = []
    if np.isin(kinds_of(tables.x.features), (X, Y)).any():
        sex, of_sex = sexes(tables.x.features)
        study = with_sex_as_strata(study, sex)
        notes += ["Sex is a stratum, for the SNPs on X or Y.", *of_sex]
    items = study.items
    m = len(items.y.values)
    if m < 4:
        raise ValueError(f"this test needs at least 4 units, not {m}")
    embedder = Embedder(
        regression=Regression.on(or_one_group(items.strata, m)),
        strata=None if items.strata is None else study.strata,
        units=study.units,
        kernel=study.measures[0].kernel is not None,
    )
    if items.covariates is None:
        return embedder, notes
    probes = Sample("every phenotype", _probes(tables.y.features, study.units))
    fitted = adjusted(probes, study.measures[1], items.strata, items.covariates)
    embedder = replace(embedder, regression=fitted.regression)
    return _with_rarer_terms(embedder, tables.y, items.covariates), [*notes, *fitted.notes]


def _probes(y: Features, units: Codes | None) -> NDArray[np.float64]:
    """(m, PROBES or fewer): evenly spaced phenotypes, standardised, with 0 for a missing value."""
    positions = np.arange(0, y.n_features, math.ceil(y.n_features / PROBES))
    values = np.ma.masked_invalid(dense(y.take(positions)))
    scores = np.ma.filled((values - values.mean(axis=0)) / values.std(axis=0), 0.0)
    if units is not None:
        scores = sums_by_group(scores.T, units, int(units.max()) + 1).T
    return np.asarray(scores)


def _with_rarer_terms(embedder: Embedder, y: Columns, z: Covariates) -> Embedder:
    """Add each function of the covariates that any one phenotype clearly follows.

    Two columns that follow a curve which the regression lacks would look dependent.
    """
    regression = embedder.regression
    m = len(regression.strata)
    basis = Basis(np.ascontiguousarray(z.columns.T), regression.strata)
    linear = basis.regression.basis.shape[1]
    penalty = 1.5 * math.log(len(y) * len(basis.candidates))  # about the most by chance
    for block in y.blocks():
        embedded = embedder.coordinates(y, block, Place())
        # Chance would rule a column that a few samples dominate.
        points = embedded.points[concentration(embedded.squares) < MOST_CONCENTRATION / m]
        if len(points):
            basis.choose(points.reshape(-1, m), [points.shape[1]] * len(points), penalty)
    most = regression.degrees // SAMPLES_PER_RARER_TERM
    extended, _ = regression.with_columns(basis.regression.basis[:, linear : linear + most])
    return replace(embedder, regression=extended)
