"""Energy distances between groups of samples, and tests of each group against a reference."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import dense
from gpudep.geometry.covariates.adjustment import KEPT_SHARE, MOST_COORDINATES
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.embedding import embed
from gpudep.geometry.measure import Choice
from gpudep.geometry.strata import shifted
from gpudep.geometry.units import between_units
from gpudep.inputs.conversion import as_sample
from gpudep.inputs.options import check_share
from gpudep.inputs.wording import listing, not_found
from gpudep.nulls.permutation import permutation_null
from gpudep.nulls.resampling import RandomSource, draw_seed
from gpudep.planning.energy import NULLS, Facts
from gpudep.planning.rules import choose
from gpudep.primitives.shuffle import mix
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes, means_by_group, members_of
from gpudep.runtime.memory import reserve
from gpudep.screening.design.parts import Part
from gpudep.screening.design.study import Request
from gpudep.screening.engine.association import Association
from gpudep.screening.engine.embedded import PHI, Dense
from gpudep.screening.engine.prepared_y import PreparedY
from gpudep.screening.fdr import control_fdr
from gpudep.screening.groups.comparisons import Groups
from gpudep.screening.table import category_names
from gpudep.statistics.dcor.statistic import DistanceCovariance

if TYPE_CHECKING:
    import pandas as pd

SECONDS_PER_TERM = 2e-10  # of a distance, on one core
RESAMPLES = 999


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
    groups = Groups.of(_represented(x, use_rep), labels, reference, request)
    features = groups.study.features
    measure = groups.study.measures[0]
    size = features.n_samples * features.n_features
    reserve(24.0 * size, groups.codes, "x as a dense array", "Pass its principal components.")
    values = dense(features.block(0, features.n_features))
    complete = np.isfinite(values)
    if not complete.all():
        row = np.asarray(groups.study.rows)[complete.all(axis=1).argmin()]
        gapped = listing(features.names[~complete.all(axis=0)])
        raise ValueError(f"x has a missing or infinite value in row {row}. See columns {gapped}")
    sample = as_sample(values, "x", discrete=groups.study.discrete)
    sizes = np.bincount(groups.codes)
    names = category_names(np.array(groups.names, dtype=object)).rename("group")
    seconds = SECONDS_PER_TERM * size * (len(values) if reference is None else sizes.max())

    with Execution(device, workers, progress).running((x,), seconds) as place:
        sample = replace(sample, values=place.put(sample.values))
        dx = measure.of(sample)
        if groups.reference is None:
            matrix = 2 * dx.unit * to_numpy(between_units(dx, groups.codes).block())
            matrix[sizes == 1] = matrix[:, sizes == 1] = np.nan
            return pd.DataFrame(matrix, index=names, columns=names)
        with threads.serial_blas():
            distances = _from_reference(dx, groups.codes, groups.reference)
            within = measure.of(shifted(sample, measure, groups.study.strata))
            groups = replace(groups, study=replace(groups.study, seed=draw_seed(rng)))
            compared = groups.compared
            tests = _Tests(groups, within, embed(within, MOST_COORDINATES, KEPT_SHARE), place)
            found = threads.spread(tests.log_pvalue, compared, "groups")

    reasons = {g: log_p for g, log_p in zip(compared, found, strict=True) if isinstance(log_p, str)}
    log_p = np.array([math.nan if isinstance(value, str) else value for value in found])
    columns = {
        "distance": distances[compared],
        "n": sizes[compared],
        "pvalue": np.exp(log_p),
        "neg_log10_p": 0.0 - log_p / math.log(10),
    }
    table = pd.DataFrame(columns, index=names[compared])
    control_fdr(table, fdr)
    table.attrs["notes"] = groups.untested(reasons)
    return table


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


def _from_reference(x: Dissimilarity, codes: Codes, reference: int) -> NDArray[np.float64]:
    """(groups,) energy distances, from the pairs within a group or with the reference alone."""
    sizes = np.bincount(codes)
    members = members_of(codes)

    def row_sums(rows: Codes, columns: Codes) -> NDArray[np.float64]:
        others = beside(columns, x.points)
        seconds = SECONDS_PER_TERM * len(columns) * x.points.shape[1]
        bands = blocks(len(rows), others, item_bytes=16 * len(columns), item_seconds=seconds)

        def band(span: slice) -> Array:
            return to_numpy(x.between(beside(rows[span], others), others).sum(axis=1))

        return np.concatenate(threads.spread(band, bands))

    across = np.bincount(codes, row_sums(np.arange(x.n), members[reference]))
    within = np.array([row_sums(rows, rows).sum() for rows in members])
    within /= np.where(sizes > 1, sizes * (sizes - 1), np.nan)
    return np.asarray(x.unit * (2 * across / sizes / sizes[reference] - within - within[reference]))


@dataclass(frozen=True)
class _Tests:
    groups: Groups
    x: Dissimilarity  # shifted within the strata
    points: Array  # (n, r): its embedding
    place: Place

    def log_pvalue(self, group: int) -> float | str:
        """Or why the group has none."""
        part = self.groups.part(group)
        if isinstance(part, str):
            return part
        rows = self.place.put(self.groups.rows(group)[part.study.rows])
        is_wide = part.study.features.n_features > MOST_COORDINATES
        null = choose(NULLS, Facts(len(part.y.values), is_wide, part.is_adjusted), "auto")
        pvalue = self._permuted(part, rows) if null.name == "permutation" else None
        if pvalue is not None and pvalue > 1 / (RESAMPLES + 1):
            return math.log(pvalue)
        # Below the resamples' reach, a valid p-value may take over: its own level holds there.
        return min(self._embedded(part, rows, group), math.log(pvalue or 1))

    def _permuted(self, part: Part, rows: Array) -> float:
        y = PreparedY(part.study, self.place)
        x = self.x.take(rows)
        if part.study.units is not None:
            x = between_units(x, part.study.units)
        statistic = DistanceCovariance(x, y.dissimilarity, strata=y.strata, resamples=RESAMPLES)
        return float(permutation_null(statistic, y.shuffles, RESAMPLES, stop_early=True).pvalue)

    def _embedded(self, part: Part, rows: Array, group: int) -> float:
        xp = self.place.xp
        put = self.place.put
        points = self.points[rows]
        if part.study.units is not None:
            points = means_by_group(points.T, part.study.units).T
        coordinates = xp.concat([xp.zeros((PHI.start, points.shape[0])), points.T])[None]
        present = xp.ones((1, points.shape[0]), dtype=xp.bool)
        x = Dense(coordinates, present, xp.ones(1), part.phenotype.placed(put))
        seeds = mix(mix(np.array([group]) ^ part.study.seed[0]) ^ part.study.seed[1])
        return max(float(Association(x).log_pvalues(seeds)[0][0]), part.least_log_p)
