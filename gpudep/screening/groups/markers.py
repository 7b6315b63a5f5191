"""The features that mark each group of samples. Every block is read once for all groups."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.features.filters import Filters, apply_filters
from gpudep.features.group_sums import GroupSums, group_sums
from gpudep.features.matrix import InMemory
from gpudep.inputs.covariates import Covariates
from gpudep.inputs.options import check_choice, check_flag, check_share
from gpudep.nulls.resampling import RandomSource, draw_seed
from gpudep.runtime import threads
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.screening.design.cautions import cautions
from gpudep.screening.design.naming import DEPTH
from gpudep.screening.design.parts import Part
from gpudep.screening.design.study import Request, Study
from gpudep.screening.engine.block import Block, Engine
from gpudep.screening.engine.levels import regrouped
from gpudep.screening.engine.records import Records, Step, new_records
from gpudep.screening.fdr import control_fdr
from gpudep.screening.groups.comparisons import Groups
from gpudep.screening.groups.scanpy_result import check_storable, store
from gpudep.screening.scheduler import Scheduler
from gpudep.screening.screen import SECONDS_PER_BYTE
from gpudep.screening.shards import blocks_of_tests
from gpudep.screening.table import category_names, table_of

if TYPE_CHECKING:
    import pandas as pd

MOST_SAMPLES = 1 << 25  # summed over the comparisons of one pass. Each takes about 150 bytes
STEP = Step(describe=True, estimate=True)
SCALE_NOTES = {
    "log1p": "Fold changes take the values as log(1 + x), as scanpy does.",
    "unknown": (
        "There are no fold changes, since the values may be scaled or logarithms. The effect is "
        "the difference in means, which for log2 values is the log2 fold change."
    ),
}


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
    import pandas as pd

    check_choice("test", test, ("dcor", "hsic"))
    fdr = check_share("fdr", fdr)
    if key_added is not None:
        check_storable(features, labels)
    execution = Execution(device, workers, progress)
    request = Request(test, "euclidean", covariates, strata, units, layer=layer, use_raw=use_raw)
    with execution.on_host():
        groups = Groups.of(features, labels, reference, request)
        study = groups.study
        if study.features.discrete or study.features.genotypes:
            raise ValueError("markers takes measured values. For labels or genotypes, use screen")
        sums = group_sums(study.features, groups.codes)
        tested, columns, filtered = apply_filters(study.features, filters)
    study = replace(study, features=tested, seed=draw_seed(rng))
    notes = [SCALE_NOTES[sums.scale]] if sums.scale in SCALE_NOTES else []
    if sums.are_counts if depth is None else check_flag("depth", depth):
        study = _with_depth(study, sums)
        notes.append("Adjusted for depth, the logarithm of each sample's total count.")
    groups = replace(groups, study=study)
    if client is None:
        size = tested.bytes_per_feature * tested.n_features * len(groups.names)
        execution = execution.settled((features, labels), size * SECONDS_PER_BYTE)

    tables = {}
    reasons: dict[int, str] = {}
    warned = []
    compared = groups.compared
    for span in threads.spans(len(compared), MOST_SAMPLES // tested.n_samples):
        with execution.on_host(), threads.serial_blas():
            made = dict(
                zip(compared[span], threads.spread(groups.part, compared[span]), strict=True)
            )
        reasons |= {group: part for group, part in made.items() if isinstance(part, str)}
        parts = {group: part for group, part in made.items() if isinstance(part, Part)}
        for group, records in _screened(groups, parts, execution, client).items():
            described = sums.compare(group, groups.reference, columns)
            tables[group] = _table(parts[group], records, fdr, described)
            notes += parts[group].notes
            warned += cautions(parts[group], tested.n_features, fdr)
    notes += groups.untested(reasons)
    for caution in warned[:1]:
        warnings.warn(caution, stacklevel=2)

    table = pd.concat(tables.values(), ignore_index=True)
    codes = np.repeat(np.arange(len(tables)), tested.n_features)
    names = category_names(np.array([groups.names[group] for group in tables], dtype=object))
    table.insert(0, "group", pd.Series(pd.Categorical.from_codes(codes, names)))
    control_fdr(table, fdr)
    table.attrs = {"notes": list(dict.fromkeys(notes + warned[:1])), "filtered": filtered}
    if key_added is not None:
        against = "rest" if groups.reference is None else groups.names[groups.reference]
        store(features, key_added, table, labels, against, request)
    return table


def _with_depth(study: Study, sums: GroupSums) -> Study:
    if sums.least < 0:
        raise ValueError("depth is a sum of counts, but the features have negative values")
    given = study.covariates or Covariates(np.empty((len(sums.totals), 0)), [])
    if DEPTH in given.names:
        return study
    columns = np.column_stack([given.columns, np.log1p(sums.totals)])
    return replace(study, covariates=Covariates(columns, [*given.names, DEPTH]))


def _screened(
    groups: Groups, parts: dict[int, Part], execution: Execution, client: Any
) -> dict[int, Records]:
    """Each group's records, from one pass over the features."""
    if not parts:
        return {}
    count = groups.study.features.n_features
    records = new_records(count * len(parts)).reshape(count, len(parts))
    rows = None if groups.reference is None else [groups.rows(group) for group in parts]
    listed = list(parts.values())
    scheduler = Scheduler(partial(_Comparisons, listed, groups.study, rows), execution, client)
    blocks = blocks_of_tests(listed[0], np.arange(count), STEP, execution)
    scheduler.run(_Comparisons.records, blocks, records.__setitem__, STEP.label(count))
    records["log_bound"] = records["log_estimate"]
    return dict(zip(parts, records.T, strict=True))


@dataclass(frozen=True)
class _Comparisons:
    parts: list[Part]  # one for each group
    study: Study
    rows: list[Codes] | None  # of each comparison, unless all have every sample
    place: Place

    @cached_property
    def engines(self) -> list[Engine]:
        return [Engine(part, self.place) for part in self.parts]

    def records(self, tests: Codes) -> Records:
        """(tests, groups)."""
        engines = self.engines
        records = new_records(len(tests) * len(engines)).reshape(len(tests), -1)
        block = self.study.features.take(tests)
        columns = np.arange(len(tests))
        shared = None
        if self.study.units is None and self.rows is None:
            shared = regrouped(list(engines[0].sorted(InMemory(block), columns)))
        elif self.study.features.sparse:
            block = block.tocsr()  # so that picking rows costs only those rows
        for group, engine in enumerate(engines):
            pieces = shared
            if self.study.units is None and self.rows is not None:
                some = block[self.rows[group]]
                some = some.tocsc() if self.study.features.sparse else some
                pieces = regrouped(list(engine.sorted(InMemory(some), columns)))
            engine.run(Block(STEP, tests, records[:, group]), pieces)
        return records


def _table(part: Part, records: Records, fdr: float, described: dict[str, Any]) -> "pd.DataFrame":
    """One group's rows, strongest first."""
    table = table_of(part.study, records, fdr).assign(**described).reset_index()
    table["direction"] = table["direction"].map({True: 1, False: -1}).astype("Int64")
    table.attrs = {}
    return table.sort_values(["neg_log10_p", "statistic"], ascending=False, kind="stable")
