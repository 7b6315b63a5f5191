"""From a finished screen's records to the table that users see."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.screening import rounds
from gpudep.screening.records import Records, Status, were_tested
from gpudep.screening.study import Study

if TYPE_CHECKING:
    import pandas as pd


def table_of(study: Study, records: Records, fdr: float | None) -> "pd.DataFrame":
    import pandas as pd

    tested = were_tested(records)

    def if_tested(values: Any) -> Any:
        return pd.arrays.IntegerArray(values.astype(np.int64), ~tested)

    columns: dict[str, Any] = {**(study.features.annotations if study.groups is None else {})}
    columns["statistic"] = records["statistic"]
    if fdr is not None:
        log_p = rounds.log_pvalues(records, fdr)
        bound = np.fmin(rounds.sequential_pvalues(records), np.exp(records["log_bound"]))
        estimated = log_p < rounds.log_bounds(records)
        columns["pvalue"] = np.where(estimated, np.minimum(np.exp(log_p), bound), bound)
        columns["neg_log10_p"] = 0.0 - log_p / math.log(10)
        columns["qvalue"] = np.exp(rounds.log_qvalues(log_p))
        columns["significant"] = columns["qvalue"] <= fdr
        columns["pvalue_bound"] = bound
    columns["n"], columns["nonzero"] = records["n"], records["nonzero"]
    if fdr is not None:
        columns["n_resamples"] = records["resamples"]
    if study.groups is not None:
        columns["n_features"] = [len(members) for members in study.groups.values()]
    if study.has_direction and study.label_names is not None:
        codes = np.where(tested, records["direction"], -1)
        columns["direction"] = pd.Categorical.from_codes(codes, pd.Index(study.label_names))
    elif study.has_direction:
        columns["direction"] = if_tested(records["direction"])
    if study.test == "mgc":
        columns["scale_x"], columns["scale_y"] = map(if_tested, records["scale"].T)
    words = np.array([status.name.lower().replace("_", " ") for status in Status], dtype=object)
    columns["status"] = words[records["status"]]
    title = "feature" if study.groups is None else "group"
    return pd.DataFrame(columns, index=pd.Index(study.names, name=title, tupleize_cols=False))
