"""AnnData files. The matrix stays on disk."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpudep.features.adapters import check_matrix_choice
from gpudep.features.hdf5 import R_MISSING_INTEGER, HDF5Matrix, open_hdf5, text_attribute
from gpudep.io.samples.metadata import Metadata
from gpudep.io.source import Source
from gpudep.runtime.extras import require


def read_h5ad(path: Path, layer: str | None, use_raw: bool) -> Source:
    features = AnnDataFile(path, layer, use_raw)
    return Source(features, features.files, features.obs, features.var_column)


class AnnDataFile(HDF5Matrix):
    def __init__(self, path: Path, layer: str | None, use_raw: bool) -> None:
        anndata = require("anndata", "io")
        key = "raw/X" if use_raw else "X"
        if layer is not None:
            key = f"layers/{layer}"
        with open_hdf5(path) as file:
            has_raw = "raw/X" in file or "raw.X" in file
            check_matrix_choice(layer, use_raw, file.get("layers", ()), has_raw)
            if key == "X" and key not in file and "obs" in file:
                raise ValueError(f"{path} has no X. Name one of its layers with --layer")
            if hasattr(file["obs"], "dtype"):
                obs, var, obsm = _read_old_layout(anndata, path, use_raw)
            else:
                # anndata's reader would load every layer and graph, even when backed.
                obs = _read_frame(anndata, file["obs"])
                var = _read_frame(anndata, file["raw/var" if use_raw else "var"])
                obsm = {name: partial(self._load, f"obsm/{name}") for name in file.get("obsm", ())}
        super().__init__(path, key)
        if (self.n_samples, self.n_features) != (len(obs), len(var)):
            raise ValueError(
                f"{path} is damaged: its {key} has shape {(self.n_samples, self.n_features)}, but "
                f"it names {len(obs):,} cells and {len(var):,} genes"
            )
        self._arguments = (self.path, layer, use_raw)
        self.names = var.index.to_numpy()
        self.sample_ids = obs.index.to_numpy()
        self.obs = Metadata(obs, path.name, matrices=obsm)
        self._var = Metadata(var, f"the var of {path.name}")

    def var_column(self, name: str) -> Any:
        return self._var.frame[self._var.require(name)]

    def _load(self, key: str) -> Any:
        with open_hdf5(self.path) as file:
            matrix = _read_element(require("anndata", "io"), file[key])
        return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def _read_element(anndata: Any, node: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # that R's converters leave out the encoding
        return anndata.io.read_elem(node)


def _read_frame(anndata: Any, group: Any) -> Any:
    """obs or var, a column at a time, since R's converters do not mark every table as one."""
    index = text_attribute(group, "_index") or "_index"
    levels = group.get("__categories", {})  # of each categorical column, before anndata 0.8
    order = [str(name) for name in np.ravel(group.attrs.get("column-order", []))]
    columns = {}
    for name in [name for name in order if name in group] or group:
        if name == "__categories":
            continue
        values = _read_element(anndata, group[name])
        if name in levels:
            categories = _read_element(anndata, levels[name])
            values = pd.Categorical.from_codes(np.maximum(values, -1), categories)
        elif getattr(values, "dtype", None) == np.int32 and R_MISSING_INTEGER in values:
            values = np.where(values == R_MISSING_INTEGER, np.nan, values)
        if np.ndim(values) == 1:
            columns[name] = values
    names = pd.Index(_read_element(anndata, group[index]))
    return pd.DataFrame(columns, index=names).drop(columns="_index", errors="ignore")


def _read_old_layout(anndata: Any, path: Path, use_raw: bool) -> tuple[Any, Any, Any]:
    """Before anndata 0.7, only the whole file's reader could put the tables together."""
    with warnings.catch_warnings(action="ignore"):
        adata = anndata.read_h5ad(path, backed="r")
    adata.file.close()
    obsm = {name: matrix.copy for name, matrix in adata.obsm.items()}
    return adata.obs, (adata.raw if use_raw else adata).var, obsm
