"""The public screen of every feature against a phenotype, and its negative control."""

import os
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.features.filters import Filters
from gpudep.geometry.measure import Metric
from gpudep.inference.registry import named_test
from gpudep.inputs.options import check_choice, check_share
from gpudep.nulls.resampling import RandomSource, Shuffles, draw_seed
from gpudep.planning.rules import choose
from gpudep.planning.screen import NULLS, Facts
from gpudep.runtime.devices import Execution
from gpudep.runtime.extras import require
from gpudep.runtime.groups import first_members
from gpudep.screening.checkpoint import Checkpoint
from gpudep.screening.design.cautions import cautions
from gpudep.screening.design.parts import Part, parts_of
from gpudep.screening.design.request import Request, study_of
from gpudep.screening.design.study import Study
from gpudep.screening.engine.records import Status
from gpudep.screening.kinship.keyword import identity, kinship_of, with_kinship
from gpudep.screening.rounds import conduct
from gpudep.screening.shards import step_runner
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
    covariates: Any = None,
    kinship: Any = "default",
    strata: Any = None,
    units: Any = None,
    groups: Any = None,
    filters: Filters | None = None,
    metric: Metric = "euclidean",
    null: str | None = "auto",
    layer: str | None = None,
    use_raw: bool = False,
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | Checkpoint | None = None,
    shuffle_y: bool = False,
) -> "pd.DataFrame":
    """Find the features that depend on y, with the false discovery rate under control.

    Parameters
    ----------
    features : array, sparse matrix, DataFrame or AnnData, (samples, features)
        Missing and infinite values drop out of their own feature's test.
    y : array-like, (samples,) or (samples, q)
        Numbers or labels. For an AnnData, it may name `obs` columns or an `obsm` key. Several
        named columns, as in a DataFrame, are standardised, and an array or `obsm` key is taken as
        it is. pandas objects are matched to the features' rows by index. Samples that lack y, a
        covariate, a stratum or a unit are dropped.
    test : {"dcor", "mgc", "hsic"}
        Dcor and HSIC are the unbiased forms. HSIC has Gaussian kernels with median bandwidths.
    fdr : float
        The false discovery rate at which features are `significant`.
    covariates : DataFrame, array, dict or names, optional
        Numbers and labels to adjust for. Names, and patterns such as `"PC*"`, are of an AnnData's
        `obs` columns or `obsm` keys. `"depth"` is the logarithm of each sample's total count, and
        a feature's name conditions on that feature.
    kinship : (samples, samples) array or DataFrame, "auto" or None
        Relatedness, which a mixed model allows for. A DataFrame is matched by ID. "auto" does so
        from the genotypes if a spread of them shows inflation, leaving out the tested chromosome.
        The default is "auto" for genotype files, and otherwise None.
    strata : array-like or names, optional
        Compare and permute only within these groups, such as batches. Several are crossed.
    units : array-like or str, optional
        Permute y between these groups, such as donors, when it belongs to the group.
    groups : mapping or array-like, optional
        Test sets of features jointly: each set's feature names, or each feature's set. Names that
        the matrix lacks are left out, and a set uses the samples that have all its features.
    filters : Filters, optional
        Which features to test.
    metric : str, callable or a pair (for features, for y)
        As in `dcor`. `("euclidean", "discrete")` declares integer codes in y to be labels.
    null : {"auto", "permutation", None}
        For Dcor and HSIC, "auto" takes a weighted chi-square where a check says that it holds, and
        otherwise an exact tail. For MGC it combines that with permutations. "permutation" permutes
        every feature. None computes the statistics alone.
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
        One row per feature, in input order. `significant` is Benjamini-Hochberg on
        `pvalue_bound`. `attrs` holds the genomic `inflation`, and `notes` on what was done.
        docs/reference/columns.md describes every column.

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
    execution = Execution(device, workers, progress)
    if covariates is not None and not named_test(test).is_dcor:
        raise ValueError(
            f'test="{test}" cannot allow for covariates. Use test="dcor" or "hsic", or pass '
            "groups of like samples as strata"
        )
    request = Request(test, metric, covariates, strata, units, groups, filters, layer, use_raw)
    rate = fdr if null else None
    settings: dict[str, Any] = {"test": test, "fdr or null": rate, "shuffle_y": bool(shuffle_y)}
    file = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
    if file.from_format_1 and (strata is not None or units is not None):
        file.start_again(study_of(features, y, replace(request, standardise=False)), settings)
    if file.from_format_1:  # a checkpoint of gpudep 0.1, whose screen goes on as it was begun
        request = replace(request, standardise=False)
        null = null and "permutation"
        kinship = None if isinstance(kinship, str) else kinship

    facts = Facts(named_test(test).is_dcor, test == "mgc")
    chosen = choose(NULLS, facts, null).name
    with execution.on_host():
        study = replace(study_of(features, y, request), seed=draw_seed(rng))
    if client is None:
        size = study.features.bytes_per_feature * study.features.n_features
        execution = execution.settled((features, y), size * SECONDS_PER_BYTE)
    related = kinship_of(kinship, study)
    settings |= {"null": chosen, "kinship": identity(related)}
    state, seed = file.resume(study, settings, any_seed=rng is None)
    study = replace(study, seed=seed)
    if shuffle_y:
        study = _shuffled(study)
    parts = parts_of(study, by_sex=not file.from_format_1)
    with replace(execution, progress=False).on_host():
        parts, of_kinship = with_kinship(parts, related)
    warned = cautions(parts[0], len(study.names), rate)
    for caution in warned:
        warnings.warn(caution, stacklevel=2)

    run = step_runner(parts, state, execution, client, file)
    conduct(state, chosen, fdr, run, has_tail=facts.has_tail)
    in_no_part = state.records["status"] == Status.UNSEEN
    state.records["status"][in_no_part] = Status.UNTESTABLE_WITHIN_SEX
    file.save(state, now=True)

    table = table_of(study, state.records, rate)
    table.attrs["notes"] = [*_design_notes(study, parts), *of_kinship, *warned]
    table.attrs["filtered"] = dict(study.origin.filtered)
    if units is not None:
        table.attrs["n_units"] = len(parts[0].y.values)
    return table


def shuffled_control(features: Any, y: Any, **options: Any) -> "pd.DataFrame":
    """The same screen after one random permutation of y, within `strata` and between `units`.

    It takes the arguments of `screen`. Any hit is a false one, and at most a share `fdr` of such
    runs should have any.
    """
    return screen(features, y, **options, shuffle_y=True)


def _design_notes(study: Study, parts: list[Part]) -> list[str]:
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    lacking = study.origin.features.n_samples - study.features.n_samples
    if lacking:
        notes.append(f"{lacking:,} samples lack y or a part of the design, and were left out.")
    thinned = study.features.n_samples - parts[0].study.features.n_samples
    if thinned:
        notes.append(f"{thinned:,} samples were left out, so that no unit's size goes with y.")
    return notes


def _shuffled(study: Study) -> Study:
    """y and the covariates move together, so that they still fit each other."""
    units = np.arange(study.features.n_samples) if study.units is None else study.units
    first = first_members(units)
    strata = None if study.strata is None else study.strata[first]
    far = slice(1 << 40, (1 << 40) + 1)  # a resample that no null draws
    index = Shuffles.of(len(first), study.seed, first, strata).batch(far)[0]
    rows = first[index][units]
    covariates = study.covariates
    if covariates is not None:
        covariates = covariates.means(units).at(index[units])
    return replace(study, y=replace(study.y, values=study.y.values[rows]), covariates=covariates)
