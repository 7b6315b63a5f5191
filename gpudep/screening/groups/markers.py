"""The features that mark each group of samples. Every block is read once for all groups."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.features.adapters import as_features
from gpudep.features.filters import Filters, apply_filters
from gpudep.inputs.options import check_choice, check_flag, check_share
from gpudep.nulls.resampling import RandomSource
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import spans
from gpudep.screening.design.cautions import cautions
from gpudep.screening.design.naming import DEPTH
from gpudep.screening.design.parts import Part
from gpudep.screening.design.request import Request
from gpudep.screening.design.study import Study
from gpudep.screening.engine.block import Block, Engine
from gpudep.screening.engine.levels import regrouped
from gpudep.screening.engine.records import Records, Step, new_records
from gpudep.screening.fdr import control_fdr
from gpudep.screening.groups.comparisons import Comparisons, comparisons_of
from gpudep.screening.groups.fold_changes import NOTES, GroupSums, group_sums
from gpudep.screening.groups.scanpy_result import check_storable, store
from gpudep.screening.scheduler import Scheduler
from gpudep.screening.screen import SECONDS_PER_BYTE
from gpudep.screening.shards import blocks_of_tests
from gpudep.screening.table import table_of

if TYPE_CHECKING:
    import pandas as pd

MOST_SAMPLES = 1 << 25  # summed over the comparisons of one pass. Each takes about 150 bytes
STEP = Step(describe=True, estimate=True)


def markers(
    features: Any,
    labels: Any,
    *,
    reference: Any = None,
    key_added: str | None = None,
    test: str = "dcor",
    fdr: float = 0.05,
    depth: bool | None = None,
    covariates: Any = None,
    strata: Any = None,
    units: Any = None,
    filters: Filters | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> "pd.DataFrame":
    """Find the features whose distribution in each group differs from the rest, or from a control.

    Parameters
    ----------
    features : array, sparse matrix, DataFrame or AnnData, (samples, features)
    labels : array-like or str
        Each sample's group, or the name of an AnnData's `obs` column. Numbers are labels too.
    reference : label, optional
        Compare each other group with this one alone.
    key_added : str, optional
        Also store the result in the AnnData's `uns`, as scanpy's `rank_genes_groups` does, and make
        the labels a categorical of text. `scores` is the p-value as a signed normal score. The
        shares are left out if a group's name has a slash, which h5ad cannot store.
    test : {"dcor", "hsic"}
    fdr : float
        The false discovery rate, over the whole table.
    depth : bool, optional
        Adjust for each sample's total count, besides any `covariates`. By default, raw counts are:
        100 or more features of whole numbers that are not negative, with a value above 2 if the
        matrix is dense. The total is taken before `filters`.
    covariates, strata, units, filters, layer, use_raw, rng, device, workers, progress, client
        As in `screen`.

    Returns
    -------
    pandas.DataFrame
        A row for each `group` and `feature`, with a group's strongest features first. It has the
        columns of `screen`, `log2_fold_change`, `share_nonzero` and `share_nonzero_other`.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> x = np.random.default_rng(0).normal(size=(300, 4))
    >>> labels = np.repeat(["control", "a", "b"], 100)
    >>> x[labels == "b", 2] *= 3
    >>> table = gpudep.markers(x, labels, reference="control", rng=0)
    >>> table.loc[table["significant"], ["group", "feature"]].to_numpy().tolist()
    [['b', 2]]
    """
    require("pandas", "screen")
    check_choice("test", test, ("dcor", "hsic"))
    fdr = check_share("fdr", fdr)
    depth = None if depth is None else check_flag("depth", depth)
    if key_added is not None:
        check_storable(features, labels)
    execution = Execution(device, workers, progress)
    request = Request(test, "euclidean", covariates, strata, units, layer=layer, use_raw=use_raw)
    with execution.on_host():
        comparisons = comparisons_of(features, labels, reference, request, rng)
        study = comparisons.study
        if study.features.discrete or study.features.genotypes:
            raise ValueError("markers takes measured values. For labels or genotypes, use screen")
        sums = group_sums(study.features, comparisons.codes)
        tested = apply_filters(study.features, filters)
    origin = study.origin._replace(tested=tested.columns)
    study = replace(study, features=tested.features, origin=origin)
    notes = [NOTES[sums.scale]] if sums.scale in NOTES else []
    if depth or (depth is None and sums.scale == "counts"):
        study = _with_depth(study, sums)
        notes.append("Adjusted for depth, the logarithm of each sample's total count.")
    if client is None:
        size = study.features.bytes_per_feature * study.features.n_features * len(comparisons.names)
        execution = execution.settled((features, labels), size * SECONDS_PER_BYTE)

    table, of_groups = _table(replace(comparisons, study=study), sums, fdr, execution, client)
    table.attrs = {"notes": list(dict.fromkeys(notes + of_groups)), "filtered": tested.removed}
    if key_added is not None:
        store(features, key_added, table, labels, comparisons.against, request)
    return table


def _with_depth(study: Study, sums: GroupSums) -> Study:
    if sums.has_negatives:
        raise ValueError("depth is a sum of counts, but the features have negative values")
    if study.covariates is not None and DEPTH in study.covariates.names:
        return study
    return study.with_covariates(np.log1p(sums.totals)[:, None], DEPTH)


def _table(
    comparisons: Comparisons, sums: GroupSums, fdr: float, execution: Execution, client: Any
) -> tuple["pd.DataFrame", list[str]]:
    """The rows of all groups, and notes on them."""
    import pandas as pd

    study = comparisons.study
    count = study.features.n_features
    tables = {}
    reasons: dict[int, str] = {}
    notes: list[str] = []
    warned = []
    compared = comparisons.compared
    for span in spans(len(compared), MOST_SAMPLES // study.features.n_samples):
        with execution.on_host():
            parts, untested = comparisons.each(lambda _, part: part, compared[span])
        reasons |= untested
        for group, records in _screened(study, parts, execution, client).items():
            rows = table_of(parts[group].study, records, fdr).reset_index()
            rows = rows.assign(**sums.compare(group, comparisons.reference, study.origin.tested))
            rows["direction"] = rows["direction"].map({True: 1, False: -1}).astype("Int64")
            strength = ["neg_log10_p", "statistic"]
            tables[group] = rows.sort_values(strength, ascending=False, kind="stable")
            notes += parts[group].notes
            warned += cautions(parts[group], count, fdr)
    notes += comparisons.warn_of_untested(reasons)
    if warned:  # one group's caution stands for all
        warnings.warn(warned[0], stacklevel=3)
        notes.append(warned[0])

    table = pd.concat(tables.values(), ignore_index=True)
    codes = np.repeat(np.arange(len(tables)), count)
    names = comparisons.index(list(tables))
    table.insert(0, "group", pd.Series(pd.Categorical.from_codes(codes, names)))
    control_fdr(table, fdr)
    return table, notes


def _screened(
    study: Study, parts: dict[int, Part], execution: Execution, client: Any
) -> dict[int, Records]:
    """Each group's records, from one pass over the features."""
    if not parts:
        return {}
    screens = list(parts.values())

    def prepare(place: Place) -> tuple[Study, list[Engine]]:
        return study, [Engine(part, place) for part in screens]

    count = study.features.n_features
    records = new_records(count * len(parts)).reshape(count, len(parts))
    blocks = blocks_of_tests(screens[0], np.arange(count), STEP, execution)
    scheduler = Scheduler(prepare, execution, client)
    scheduler.run(_screen_block, blocks, records.__setitem__, STEP.label(count))
    records["log_bound"] = records["log_estimate"]
    return dict(zip(parts, records.T, strict=True))


def _screen_block(prepared: tuple[Study, list[Engine]], tests: Codes) -> Records:
    """(tests, groups). With units, each engine reads the samples that its thinning leaves."""
    study, engines = prepared
    records = new_records(len(tests) * len(engines)).reshape(len(tests), -1)
    block = study.features.take(tests) if study.units is None else None
    if block is not None and study.features.sparse:
        block = block.tocsr()  # so that picking rows costs only those rows
    pieces = None
    for engine, own in zip(engines, records.T, strict=True):
        # Against the rest, every group has all samples, which are then sorted once.
        has_all = len(engine.part.study.rows) == len(study.rows)
        if block is not None and (pieces is None or not has_all):
            features = as_features(block[engine.part.study.rows_in(study)])
            pieces = regrouped(list(engine.sorted(features, np.arange(len(tests)))))
        engine.run(Block(STEP, tests, own), pieces)
    return records
