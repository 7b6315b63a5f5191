import gzip
import io

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

anndata = pytest.importorskip("anndata")
bed_reader = pytest.importorskip("bed_reader")
h5py = pytest.importorskip("h5py")


class Formats:
    """One matrix of counts from 0 to 2, written in each format by that format's own library."""

    counts = np.random.default_rng(0).binomial(2, 0.2, size=(41, 30))
    cells = tuple(f"cell{i}" for i in range(41))
    genes = tuple(f"gene{i}" for i in range(30))

    def __init__(self, folder):
        self.folder = folder

    def h5ad(self):
        matrix = sparse.csr_matrix(self.counts.astype(np.float32))
        adata = anndata.AnnData(matrix, layers={"twice": 2 * self.counts})
        adata.obs_names, adata.var_names = self.cells, self.genes
        adata.obs["cluster"] = pd.Categorical(np.arange(41) % 3)
        adata.obsm["X_pca"] = self.counts[:, :2] / 2
        adata.raw = adata[:, :5].copy()
        adata.write_h5ad(self.folder / "data.h5ad")
        return self.folder / "data.h5ad"

    def tenx(self, prefix="", genes="features", end=".gz", order="F"):
        (self.folder / "tenx").mkdir()
        matrix = io.BytesIO()
        layout = sparse.csc_array if order == "F" else sparse.csr_array
        scipy.io.mmwrite(matrix, layout(self.counts.T).tocoo(), comment="made for a test")
        for name, content in {
            "matrix.mtx": matrix.getvalue(),
            f"{genes}.tsv": "".join(f"E{gene}\t{gene}\n" for gene in self.genes).encode(),
            "barcodes.tsv": "\n".join(self.cells).encode(),
        }.items():
            path = self.folder / "tenx" / f"{prefix}{name}{end}"
            path.write_bytes(gzip.compress(content) if end else content)
        return self.folder / "tenx"

    def old_tenx(self):
        return self.tenx("GSM1_", "genes", "", order="C")

    def h5(self, group="matrix", ids="features/id", names="features/name"):
        matrix = sparse.csc_array(self.counts.T)
        with h5py.File(self.folder / "data.h5", "w") as file:
            for name in ("data", "indices", "indptr", "shape"):
                file[f"{group}/{name}"] = getattr(matrix, name)
            file[f"{group}/barcodes"] = np.array(self.cells, dtype="S")
            file[f"{group}/{names}"] = np.array(self.genes, dtype="S")
            file[f"{group}/{ids}"] = np.array([f"E{gene}" for gene in self.genes], dtype="S")
            if group == "matrix":
                file["matrix/features/feature_type"] = np.array(["Gene Expression"] * 30, dtype="S")
        return self.folder / "data.h5"

    def old_h5(self):
        return self.h5("GRCh38", "genes", "gene_names")

    def bed(self, values=None):
        properties = {
            "iid": self.cells,
            "sid": self.genes,
            "chromosome": ["1"] * 20 + ["X"] * 10,
            "bp_position": np.arange(30) * 100,
            "pheno": ["-9", *"12" * 20],
        }
        values = self.counts.astype(np.float32) if values is None else values
        bed_reader.to_bed(self.folder / "data.bed", values, properties)
        return self.folder / "data.bed"

    def frame(self):
        return pd.DataFrame(self.counts, index=self.cells, columns=self.genes)

    def parquet(self):
        self.frame().to_parquet(self.folder / "data.parquet")
        return self.folder / "data.parquet"

    def tsv(self):
        self.frame().T.to_csv(self.folder / "data.tsv.gz", sep="\t")
        return self.folder / "data.tsv.gz"

    def samples(self):
        """Every cell but the first, backwards."""
        table = pd.DataFrame({"id": self.cells, "number": range(41)})
        table[:0:-1].to_csv(self.folder / "samples.csv", index=False)
        return self.folder / "samples.csv"


@pytest.fixture
def formats(tmp_path):
    return Formats(tmp_path)
