"""Energy distances between groups of samples, and tests of each group against a reference."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import dense
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.embedding import MOST_COORDINATES, embed
from gpudep.geometry.measure import Choice
from gpudep.geometry.strata import shifted
from gpudep.geometry.units import between_units
from gpudep.inputs.conversion import Sample, as_sample
from gpudep.inputs.options import check_share
from gpudep.inputs.wording import listing, not_found
from gpudep.nulls.permutation import permutation_null
from gpudep.nulls.resampling import RandomSource
from gpudep.planning.energy import NULLS, RESAMPLES, Facts
from gpudep.planning.rules import choose
from gpudep.primitives.shuffle import mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, to_numpy
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes, means_by_group, members_of, renumbered
from gpudep.runtime.memory import reserve
from gpudep.screening.design.parts import Part
from gpudep.screening.design.request import Request
from gpudep.screening.design.study import Study
from gpudep.screening.engine.association import Association
from gpudep.screening.engine.embedded import PHI, Dense
from gpudep.screening.engine.prepared_y import PreparedY
from gpudep.screening.fdr import control_fdr
from gpudep.screening.groups.comparisons import Comparisons, comparisons_of
from gpudep.statistics.dcor.statistic import DistanceCovariance

if TYPE_CHECKING:
    import pandas as pd

SECONDS_PER_TERM = 2e-10  # of a distance, on one core
SMALLEST_BATCH = 1024  # samples. In fewer, the time goes to Python


def energy_distances(
    x: Any,
    labels: Any,
    *,
    reference: Any = None,
    use_rep: str | None = None,
    metric: Choice = "euclidean",
    fdr: float = 0.05,
    covariates: Any = None,
    strata: Any = None,
    units: Any = None,
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> "pd.DataFrame":
    """The unbiased energy distances (E-distances) between groups of samples.

    With m[g, h] the mean distance from a sample of group g to another sample of group h, it is
    `2 m[g, h] - m[g, g] - m[h, h]`. It is 0 on average if the two groups are alike, so it can be
    negative. A group of one sample has none.

    Parameters
    ----------
    x : array, sparse matrix, DataFrame or AnnData, (samples, columns)
    labels : array-like or str
        Each sample's group, or the name of an AnnData's `obs` column.
    reference : label, optional
        Measure each group's distance from this one alone, and test it.
    use_rep : str, optional
        An AnnData's `obsm` key, or "X". The default is "X_pca" if there is one.
    metric : str or callable
        As in `dcor`.
    fdr, covariates, strata, units, rng, device, workers, progress
        As in `screen`. The tests allow for the design. The distances are not adjusted.

    Returns
    -------
    pandas.DataFrame
        Groups by groups or, with `reference`, each group's `distance`, `n`, `pvalue`,
        `neg_log10_p`, `qvalue` and `significant`.

    Examples
    --------
    >>> import gpudep
    >>> gpudep.energy_distances([0, 1, 2, 10, 11, 12], list("aaabbb")).round(2)
    group      a      b
    group
    a       0.00  17.33
    b      17.33   0.00
    """
    require("pandas", "screen")
    import pandas as pd

    fdr = check_share("fdr", fdr)
    if reference is None and any(given is not None for given in (covariates, strata, units)):
        raise ValueError("covariates, strata and units apply to the tests, which need a reference")
    request = Request("dcor", metric, covariates, strata, units)
    comparisons = comparisons_of(_represented(x, use_rep), labels, reference, request, rng)
    sample = _complete_sample(comparisons.study)
    codes = comparisons.codes
    partners = len(codes) if reference is None else np.bincount(codes).max()  # of each sample
    seconds = SECONDS_PER_TERM * sample.values.size * partners

    with Execution(device, workers, progress).running((x,), seconds) as place:
        sample = replace(sample, values=place.put(sample.values))
        if reference is not None:
            return _tests(comparisons, sample, fdr, place)
        matrix = _between_groups(comparisons.study.measures[0].of(sample), codes)
    names = comparisons.index().rename("group")
    return pd.DataFrame(matrix, index=names, columns=names)


def _represented(x: Any, key: str | None) -> Any:
    """An AnnData whose X is the chosen embedding."""
    if not hasattr(x, "obsm"):
        if key is not None:
            raise TypeError(f"use_rep needs an AnnData, but x is {type(x).__name__}")
        return x
    key = key or ("X_pca" if "X_pca" in x.obsm else "X")
    if key == "X":
        return x
    if key not in x.obsm:
        raise ValueError(not_found("embedding", key, x.obsm, "the AnnData's obsm"))
    return require("anndata", "io").AnnData(x.obsm[key], obs=x.obs, obsm=dict(x.obsm))


def _complete_sample(study: Study) -> Sample:
    features = study.features
    size = 24.0 * features.n_samples * features.n_features
    reserve(size, np.empty(0), "x as a dense array", "Pass its principal components.")
    values = dense(features.block(0, features.n_features))
    complete = np.isfinite(values)
    if not complete.all():
        row = study.rows[complete.all(axis=1).argmin()]
        gapped = listing(features.names[~complete.all(axis=0)])
        raise ValueError(f"x has a missing or infinite value in row {row}. See columns {gapped}")
    return as_sample(values, "x", discrete=study.discrete)


def _between_groups(x: Dissimilarity, codes: Codes) -> NDArray[np.float64]:
    """(groups, groups) energy distances, on the user's scale."""
    matrix: NDArray[np.float64] = 2 * x.unit * to_numpy(between_units(x, codes).block())
    lone = np.bincount(codes) == 1
    matrix[lone] = matrix[:, lone] = np.nan
    return matrix


def _from_reference(x: Dissimilarity, codes: Codes, reference: int) -> NDArray[np.float64]:
    """(groups,) one row of that matrix, from batches of groups that are as large as the reference.

    The work is then in proportion to the number of samples, and not to its square.
    """
    sizes = np.bincount(codes)
    distances = np.empty(len(sizes))
    for batch in members_of(np.cumsum(sizes) // max(sizes[reference], SMALLEST_BATCH)):
        groups = np.union1d(batch, reference)
        rows = np.flatnonzero(np.isin(codes, groups))
        matrix = _between_groups(x.take(beside(rows, x.points)), renumbered(codes[rows]))
        distances[groups] = matrix[np.searchsorted(groups, reference)]
    return distances


def _tests(comparisons: Comparisons, sample: Sample, fdr: float, place: Place) -> "pd.DataFrame":
    """A row for each group but the reference."""
    import pandas as pd

    assert comparisons.reference is not None
    measure = comparisons.study.measures[0]
    compared = comparisons.compared
    distances = _from_reference(measure.of(sample), comparisons.codes, comparisons.reference)
    x = measure.of(shifted(sample, measure, comparisons.study.strata))
    with threads.serial_blas():
        points = embed(x)  # (n, r), for all groups

    def log_pvalue(group: int, part: Part) -> float:
        rows = place.put(part.study.rows_in(comparisons.study))
        is_wide = sample.values.shape[1] > MOST_COORDINATES
        null = choose(NULLS, Facts(len(part.y.values), is_wide, part.is_adjusted))
        if null.name == "chi2":
            return _embedded_log_pvalue(points[rows], part, group, place)
        pvalue = _permutation_pvalue(x.take(rows), part, place)
        if pvalue > 1 / (RESAMPLES + 1):
            return math.log(pvalue)
        # Below the resamples' reach, a valid p-value may take over: its own level holds there.
        return min(_embedded_log_pvalue(points[rows], part, group, place), math.log(pvalue))

    found, reasons = comparisons.each(log_pvalue, compared, "groups")
    log_p = np.array([found.get(group, math.nan) for group in compared])
    columns = {
        "distance": distances[compared],
        "n": np.bincount(comparisons.codes)[compared],
        "pvalue": np.exp(log_p),
        "neg_log10_p": 0.0 - log_p / math.log(10),
    }
    table = pd.DataFrame(columns, index=comparisons.index()[compared].rename("group"))
    control_fdr(table, fdr)
    table.attrs["notes"] = comparisons.warn_of_untested(reasons)
    return table


def _permutation_pvalue(x: Dissimilarity, part: Part, place: Place) -> float:
    """The energy test is that of Dcor against the group's indicator."""
    y = PreparedY(part.study, place)
    if part.study.units is not None:
        x = between_units(x, part.study.units)
    statistic = DistanceCovariance(x, y.dissimilarity, strata=y.strata, resamples=RESAMPLES)
    return float(permutation_null(statistic, y.shuffles, RESAMPLES, stop_early=True).pvalue)


def _embedded_log_pvalue(points: Array, part: Part, group: int, place: Place) -> float:
    """As a screen tests one set of features, from its (samples, r) coordinates."""
    xp = place.xp
    phi = points.T if part.study.units is None else means_by_group(points.T, part.study.units)
    items = phi.shape[1]
    coordinates = xp.concat([xp.zeros((PHI.start, items)), phi])[None]
    present = xp.ones((1, items), dtype=xp.bool)
    x = Dense(coordinates, present, xp.ones(1), part.phenotype.placed(place.put))
    seeds = mix(mix(np.array([group]) ^ part.study.seed[0]) ^ part.study.seed[1])
    log_p, _ = Association(x).log_pvalues(seeds)
    return max(float(log_p[0]), part.least_log_p)
