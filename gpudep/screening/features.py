"""The public screen of every feature against a phenotype, and its negative control."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.geometry.measure import Metric
from gpudep.inputs.options import check_choice, check_share
from gpudep.nulls.resampling import (
    RandomSource,
    Shuffles,
    draw_seed,
    first_members,
    shuffled_strata,
)
from gpudep.runtime.devices import Execution
from gpudep.runtime.extras import require
from gpudep.screening.checkpoint import Checkpoint
from gpudep.screening.records import new_records
from gpudep.screening.rounds import State, conduct
from gpudep.screening.shards import runner
from gpudep.screening.study import Study, study_of
from gpudep.screening.table import table_of

if TYPE_CHECKING:
    import pandas as pd

SECONDS_PER_BYTE = 2e-8  # a rough cost on one core, for device="auto"


def screen(
    features: Any,
    y: Any,
    *,
    test: str = "dcor",
    fdr: float = 0.05,
    strata: Any = None,
    units: Any = None,
    groups: Any = None,
    metric: Metric = "euclidean",
    null: str | None = "auto",
    layer: str | None = None,
    use_raw: bool = False,
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    shuffle_y: bool = False,
) -> "pd.DataFrame":
    """Find the features that depend on y, with the false discovery rate under control.

    Parameters
    ----------
    features : array, sparse matrix, DataFrame or AnnData, (samples, features)
        Missing and infinite values drop out of their own feature's test.
    y : array-like, (samples,) or (samples, q)
        Numbers or labels. For an AnnData, it may name `obs` columns or an `obsm` key. Samples
        that lack y, a stratum or a unit are dropped.
    test : {"dcor", "mgc", "hsic"}
    fdr : float
        The false discovery rate at which features are `significant`.
    strata : array-like or str, optional
        Permute only within these groups, such as batches.
    units : array-like or str, optional
        Permute y between these groups, such as donors, when it belongs to the group.
    groups : mapping or array-like, optional
        Test sets of features jointly: each set's feature names, or each feature's set.
    metric : str, callable or a pair (for features, for y)
        As in `dcor`. `("euclidean", "discrete")` declares integer codes in y to be labels.
    null : {"auto", "permutation", None}
        "auto" is "permutation". None computes the statistics alone.
    layer, use_raw
        Which matrix of an AnnData to test.
    rng : int or numpy.random.Generator, optional
        One seed gives one table on any device, however the work is split.
    device, workers, progress
        As in `dcor`.
    client : distributed.Client, optional
        Run blocks of features on this Dask cluster.
    checkpoint : path, optional
        Save progress to this file, and resume from it if it exists.
    shuffle_y : bool
        Permute y once beforehand, as `shuffled_control` does.

    Returns
    -------
    pandas.DataFrame
        One row per feature, in input order. `pvalue_bound` is a valid p-value, `significant` is
        Benjamini-Hochberg on it, and `pvalue` carries hits on into the tail by an estimate.
        docs/screening.md describes every column.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> x = np.random.default_rng(0).normal(size=(200, 4))
    >>> gpudep.screen(x, x[:, 2] ** 2, rng=0)["significant"].tolist()
    [False, False, True, False]
    """
    require("pandas", "screen")
    check_choice("null", null, ("auto", "permutation", None))
    fdr = check_share("fdr", fdr)
    execution, rate = Execution(device, workers, progress), fdr if null else None
    variables = {"y": y, "strata": strata, "units": units}
    study = study_of(
        features, variables, test=test, metric=metric, groups=groups, layer=layer, use_raw=use_raw
    )
    study, state = replace(study, seed=draw_seed(rng)), State(new_records(len(study.names)))
    if client is None:
        size = study.features.bytes_per_feature * study.features.n_features
        execution = settled(execution, (features, y), size * SECONDS_PER_BYTE)

    file = None
    if checkpoint is not None:
        settings = {"test": test, "fdr or null": rate, "shuffle_y": bool(shuffle_y)}
        file = Checkpoint(checkpoint, {**settings, "inputs": study.fingerprint()}, study.seed)
        state = file.load(any_seed=rng is None) or state
        study = replace(study, seed=file.seed)
        file.save(state)
    if shuffle_y:
        study = _shuffled(study)
    with runner(study, state, execution, client, file) as run:
        conduct(state, rate, run)
    if file is not None:
        file.save(state, now=True)
    return table_of(study, state.records, rate)


def shuffled_control(features: Any, y: Any, **options: Any) -> "pd.DataFrame":
    """The same screen after one random permutation of y, within `strata` and between `units`.

    It takes the arguments of `screen`. Any hit is a false one, and at most a share `fdr` of such
    runs should have any.
    """
    return screen(features, y, **options, shuffle_y=True)


def settled(execution: Execution, inputs: tuple[Any, ...], cpu_seconds: float) -> Execution:
    """`execution` with its device named outright, so that every thread finds the same one."""
    with execution.running(inputs, cpu_seconds) as place:
        return replace(execution, device=f"cuda:{place.device.id}" if place.is_cuda else "cpu")


def _shuffled(study: Study) -> Study:
    units = np.arange(study.features.n_samples) if study.units is None else study.units
    first, strata = first_members(units), shuffled_strata(study.y, study.strata, study.units)
    far = slice(1 << 40, (1 << 40) + 1)  # a resample that no null draws
    index = Shuffles.of(len(first), study.seed, first, strata).batch(far)[0]
    return replace(study, y=replace(study.y, values=study.y.values[first[index][units]]))
