"""From a finished screen's records to the table that users see."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, ndtri_exp

from gpudep.inference.registry import named_test
from gpudep.screening import rounds
from gpudep.screening.design.study import Study
from gpudep.screening.engine.records import Records, Status, were_tested
from gpudep.screening.fdr import log_qvalues

if TYPE_CHECKING:
    import pandas as pd

NULLS = ("permutation", "exact tail", "chi2")
FEWEST_VARIED = 20  # samples off the median. With fewer, a p-value is too coarse for a median


def inflation(log_p: NDArray[np.float64]) -> float:
    """Genomic inflation: the median p-value's χ²₁ over that of 0.5 (Devlin and Roeder, 1999)."""
    if not len(log_p):
        return math.nan
    return float((ndtri_exp(np.median(log_p) - math.log(2)) / ndtri(0.25)) ** 2)


def table_of(study: Study, records: Records, fdr: float | None) -> "pd.DataFrame":
    """Without an `fdr`, there are no p-values."""
    import pandas as pd

    tested = were_tested(records)
    columns: dict[str, Any] = {**(study.features.annotations if study.groups is None else {})}
    facts: dict[str, Any] = {}
    columns["statistic"] = records["statistic"]
    if fdr is not None:
        log_p = rounds.log_pvalues(records, fdr)
        columns |= _pvalue_columns(records, log_p, fdr)
        common = tested & (records["varied"] >= np.minimum(FEWEST_VARIED, records["n"] / 10))
        facts["fdr"] = fdr
        facts["inflation"] = inflation(log_p[common if common.any() else tested])
    columns["n"] = records["n"]
    columns["nonzero"] = records["nonzero"]
    if fdr is not None:
        columns["n_resamples"] = records["resamples"]
        counted = np.isnan(records["log_bound"]) | np.isnan(records["log_estimate"])
        nulls = np.select([~tested, counted, records["by_tail"]], [-1, 0, 1], 2)  # in NULLS
        columns["null"] = pd.Categorical.from_codes(nulls, pd.Index(NULLS))
    if study.groups is not None:
        columns["n_features"] = [len(members) for members in study.groups.values()]
    if study.has_effect:
        facts["effect"] = _effect_in_words(study)
        columns["effect"] = records["effect"] * (1 if study.positive_label else -1)
        columns["direction"] = pd.arrays.IntegerArray(
            records["direction"].astype(np.int64), ~tested
        )
        if study.label_names is not None:
            codes = np.where(tested, records["direction"], -1)
            names = category_names(study.label_names)
            columns["direction"] = pd.Categorical.from_codes(codes, names)
    if study.numeric and fdr is not None:
        columns["linear_pvalue"] = records["linear_pvalue"]
    if named_test(study.test).uses_ranks:
        columns["scale_x"] = pd.arrays.IntegerArray(records["scale"][:, 0], ~tested)
        columns["scale_y"] = pd.arrays.IntegerArray(records["scale"][:, 1], ~tested)
    words = np.array([status.name.lower().replace("_", " ") for status in Status], dtype=object)
    columns["status"] = words[records["status"]]
    title = "feature" if study.groups is None else "group"
    table = pd.DataFrame(columns, index=pd.Index(study.names, name=title, tupleize_cols=False))
    table.attrs.update(facts.items())
    return table


def _pvalue_columns(records: Records, log_p: NDArray[np.float64], fdr: float) -> dict[str, Any]:
    # A count's p-value is kept as the fraction that it is, which a logarithm would round.
    bound = np.fmin(rounds.sequential_pvalues(records), np.exp(records["log_bound"]))
    estimated = log_p < rounds.log_bounds(records)
    qvalues = np.exp(log_qvalues(log_p))
    return {
        "pvalue": np.where(estimated, np.minimum(np.exp(log_p), bound), bound),
        "neg_log10_p": 0.0 - log_p / math.log(10),  # 0.0, and not -0.0, for a p-value of 1
        "qvalue": qvalues,
        "significant": qvalues <= fdr,
        "pvalue_bound": bound,
    }


def category_names(names: NDArray[Any]) -> Any:
    """The labels as one type, which h5ad and Parquet need: numbers, True and False, or text."""
    import pandas as pd

    index = pd.Index(names.tolist(), tupleize_cols=False)
    if index.dtype.kind in "biuf":
        return index
    as_text = pd.Index([str(name) for name in names], dtype=object)
    return as_text if as_text.is_unique else pd.Index([repr(name) for name in names], dtype=object)


def _effect_in_words(study: Study) -> str:
    if study.label_names is None:
        return "the change in y for one unit of the feature"
    if len(study.label_names) != 2:
        return "the feature's mean in the label that `direction` names, less its mean in the rest"
    positive, negative = study.label_names[[study.positive_label, 1 - study.positive_label]]
    return f"the feature's mean where y is {positive}, less its mean where y is {negative}"
