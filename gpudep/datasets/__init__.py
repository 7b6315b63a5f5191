"""Small data sets that come with the package. CREDITS.md, beside this file, has their sources."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.wording import not_found
from gpudep.runtime.extras import require

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Cells", "mgc_tutorial", "pbmc68k"]


@dataclass(frozen=True, repr=False)
class Cells:
    """Gene expression of single cells, with what is known about each cell."""

    expression: NDArray[np.float32]
    """Log-normalised counts, with shape (cells, genes)."""
    genes: NDArray[np.str_]
    cells: NDArray[np.str_]
    """Barcodes."""
    bulk_labels: NDArray[np.str_]
    """The cell type, one of ten."""
    s_score: NDArray[np.float32]
    """A score for the S phase of the cell cycle."""
    pcs: NDArray[np.float32]
    """The first ten principal components."""

    def __repr__(self) -> str:
        return f"Cells({len(self.cells)} cells, {len(self.genes)} genes)"

    def gene(self, name: str) -> NDArray[np.float32]:
        """One gene's expression in every cell."""
        if name not in self.genes:
            raise KeyError(not_found("gene", name, self.genes, "the data set"))
        return self.expression[:, self.genes.tolist().index(name)]

    def frame(self) -> pd.DataFrame:
        """The expression as a DataFrame with cells in rows and genes in columns."""
        table: pd.DataFrame = require("pandas", "screen").DataFrame(
            self.expression, index=self.cells, columns=self.genes
        )
        return table


def pbmc68k() -> Cells:
    """700 blood cells by 765 genes, from scanpy's ``pbmc68k_reduced``.

    The data are by 10x Genomics: Zheng et al. (2017), Nature Communications 8:14049.

    Examples
    --------
    >>> from gpudep.datasets import pbmc68k
    >>> cells = pbmc68k()
    >>> cells.gene("LYZ").shape, cells.pcs.shape
    ((700,), (700, 10))
    """
    arrays = _load("pbmc68k.npz")
    # A cell has at most 30 distinct values, so each is stored as a position among them.
    expression = np.take_along_axis(arrays.pop("levels"), arrays.pop("codes").T, axis=1)
    return Cells(expression=expression, **arrays)


def mgc_tutorial(
    name: Literal["linear", "spiral", "spiral_1000"] = "spiral",
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A simulated sample ``(x, y)`` from the mgcpy tutorial: 100 points, or 1,000.

    See Vogelstein et al. (2019), eLife 8:e41690.

    Examples
    --------
    >>> from gpudep.datasets import mgc_tutorial
    >>> x, y = mgc_tutorial("spiral")
    >>> x.shape
    (100,)
    """
    samples = _load("mgc_tutorial.npz")
    if name not in samples:
        raise ValueError(not_found("sample", name, samples, "the tutorial"))
    x, y = samples[name]
    return x, y


def _load(name: str) -> dict[str, NDArray[Any]]:
    with files(__name__).joinpath(name).open("rb") as file, np.load(file) as archive:
        return dict(archive)
