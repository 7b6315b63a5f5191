"""AnnData files. The matrix stays on disk."""

from __future__ import annotations

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from gpudep.features.adapters import check_matrix_choice
from gpudep.features.hdf5 import HDF5Matrix
from gpudep.features.stored import damage_named
from gpudep.io.metadata import Metadata
from gpudep.runtime.extras import require


class AnnDataFile(HDF5Matrix):
    def __init__(self, path: str | os.PathLike[str], layer: str | None, use_raw: bool) -> None:
        h5py, anndata = require("h5py", "io"), require("anndata", "io")
        path = Path(path)
        key = "raw/X" if use_raw else "X" if layer is None else f"layers/{layer}"
        with damage_named(path, OSError, KeyError), h5py.File(path, "r") as file:
            has_raw = "raw/X" in file or "raw.X" in file
            check_matrix_choice(layer, use_raw, file.get("layers", ()), has_raw)
            if key == "X" and key not in file and "obs" in file:
                raise ValueError(f"{path} has no X. Name one of its layers with --layer")
            if isinstance(file["obs"], h5py.Group):
                # read_h5ad would load every layer and graph, even when backed.
                obs = anndata.io.read_elem(file["obs"])
                var = anndata.io.read_elem(file["raw/var" if use_raw else "var"])
                obsm = {name: partial(self._load, f"obsm/{name}") for name in file.get("obsm", ())}
            else:
                obs, var, obsm = _read_old_layout(anndata, path, use_raw)
            super().__init__(path, key)
        self._arguments = (self.path, layer, use_raw)
        self.names, self.sample_ids = var.index.to_numpy(), obs.index.to_numpy()
        self._metadata = Metadata(obs, path.name, matrices=obsm)

    def metadata(self) -> Metadata:
        """`obs` and `obsm`."""
        return self._metadata

    def _load(self, key: str) -> Any:
        with self._open() as file:
            matrix = require("anndata", "io").io.read_elem(file[key])
        return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def _read_old_layout(anndata: Any, path: Path, use_raw: bool) -> tuple[Any, Any, Any]:
    """Before anndata 0.7, only the whole file's reader could put the tables together."""
    with warnings.catch_warnings(action="ignore"):
        adata = anndata.read_h5ad(path, backed="r")
    adata.file.close()
    obsm = {name: matrix.copy for name, matrix in adata.obsm.items()}
    return adata.obs, (adata.raw if use_raw else adata).var, obsm
