"""A table of markers in the layout of `scanpy.tl.rank_genes_groups`."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtri_exp

from gpudep.screening.design.request import Request

RANKED = {"logfoldchanges": "log2_fold_change", "pvals": "pvalue", "pvals_adj": "qvalue"}
SHARES = {"pts": "share_nonzero", "pts_rest": "share_nonzero_other"}


def check_storable(adata: Any, labels: Any) -> None:
    if not (hasattr(adata, "uns") and isinstance(labels, str)):
        raise TypeError("key_added needs an AnnData, and the name of its obs column as labels")


def store(adata: Any, key: str, table: Any, labels: str, reference: str, request: Request) -> None:
    """Features are ranked by their p-value as a normal score, with the sign of their effect."""
    log_tail = -math.log(10) * table["neg_log10_p"].fillna(0) - math.log(2)
    sign = table["direction"].fillna(0).astype(float)
    table = table.fillna({"pvalue": 1.0, "qvalue": 1.0}).assign(
        score=-ndtri_exp(log_tail) * sign,
        signed=table["statistic"] * sign,
        name=table["feature"].astype(str),
    )
    ranked = table.sort_values(["score", "signed"], ascending=False, kind="stable")
    groups = {str(name): rows for name, rows in ranked.groupby("group", observed=True)}
    result: dict[str, Any] = {
        "params": {
            "groupby": labels,
            "reference": reference,
            "method": request.test,
            "use_raw": request.use_raw,
            "layer": request.layer,
            "corr_method": "benjamini-hochberg",
        }
    }
    for field, column in {"names": "name", "scores": "score", **RANKED}.items():
        arrays = [rows[column].to_numpy() for rows in groups.values()]
        kinds = [(name, arrays[0].dtype) for name in groups]
        result[field] = np.rec.fromarrays(arrays, dtype=kinds)
    # These two are frames, and h5ad cannot hold a column whose name has a slash.
    if not any("/" in name for name in groups):
        distinct = table.drop_duplicates(["group", "name"]).astype({"group": str})
        for field, column in SHARES.items():
            shares = distinct.pivot(index="name", columns="group", values=column)
            result[field] = shares.rename_axis(index=None, columns=None)
    adata.uns[key] = result
    # scanpy's plots find a group by its name as text, and would cut numbers into ranges.
    adata.obs[labels] = adata.obs[labels].astype("category").cat.rename_categories(str)
