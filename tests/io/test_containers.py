"""Parquet, h5ad and 10x files as other programs write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpudep.io import read_features, read_study

anndata = pytest.importorskip("anndata")
h5py = pytest.importorskip("h5py")


def test_a_parquet_index_of_consecutive_numbers_names_the_samples(formats, tmp_path):
    formats.frame().set_axis(pd.RangeIndex(101, 142)).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"id": [103, 101], "y": [3, 1]}).to_csv(tmp_path / "a.csv", index=False)
    study = read_study(tmp_path / "a.parquet", tmp_path / "a.csv")
    assert study.column("y").tolist() == [1, 3]
    assert_array_equal(study.features.block(0, 30), formats.counts[[0, 2]])


def test_a_parquet_folder_is_one_table_with_its_partitions_as_columns(formats, tmp_path):
    frame = formats.frame().assign(site=["Bern"] * 20 + ["Oslo"] * 21)
    frame.to_parquet(tmp_path / "parts", partition_cols=["site"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    study = read_study(tmp_path / "parts", variables=["site"])
    assert study.column("site").tolist() == frame["site"].tolist()
    assert tuple(study.features.sample_ids) == formats.cells
    assert_array_equal(study.features.block(0, 99), formats.counts)


def test_an_h5ad_may_be_compressed_by_a_plugin(formats, tmp_path):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    adata = anndata.AnnData(formats.frame())
    adata.write_h5ad(tmp_path / "a.h5ad", compression=hdf5plugin.FILTERS["zstd"])
    assert_array_equal(read_features(tmp_path / "a.h5ad").block(0, 30), formats.counts)


def test_an_h5ad_from_r_needs_no_encodings_and_may_hold_missing_integers(formats, tmp_path):
    """SeuratDisk leaves raw/var unmarked, and writes attributes as arrays of one string."""
    matrix = sparse.csr_array(formats.counts)
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X"] = formats.counts[:, :2] / 2
        for name in ("data", "indices", "indptr"):
            file[f"raw/X/{name}"] = getattr(matrix, name)
        file["raw/X"].attrs.update({"shape": matrix.shape, "encoding-type": [b"csr_matrix"]})
        file["raw/var/_index"] = formats.genes
        file["var/_index"] = formats.genes[:2]
        file["obs/_index"] = formats.cells
        file["obs/age"] = np.array([-(2**31), *range(40)], dtype=np.int32)
        file["obs/kind"] = np.arange(41) % 2
        file["obs/__categories/kind"] = ["B", "T"]
    study = read_study(tmp_path / "a.h5ad", use_raw=True)
    assert_array_equal(study.features.block(0, 30).toarray(), formats.counts)
    assert_array_equal(study.column("age")[:2], [np.nan, 0])
    assert study.column("kind")[:2].tolist() == ["B", "T"]


def test_the_genomes_of_a_10x_file_are_joined_or_chosen(formats):
    with h5py.File(path := formats.old_h5(), "r+") as file:
        file.copy("GRCh38", "mm10")
        file["mm10/data"][:] *= 2
    both = read_features(path)
    assert both.annotations["genome"].tolist() == ["GRCh38"] * 30 + ["mm10"] * 30
    expected = np.hstack([formats.counts, 2 * formats.counts])
    assert_array_equal(both.block(25, 35).toarray(), expected[:, 25:35])
    assert_array_equal(read_features(path, genome="mm10").block(0, 99).toarray(), expected[:, 30:])
    with pytest.raises(ValueError, match="mm10"):
        read_features(path, genome="mm9")


def test_several_metadata_files_are_joined_and_must_agree(formats, tmp_path):
    (tmp_path / "a.csv").write_text("id,age,y\ncell0,30,1\ncell1,40,2\n")
    (tmp_path / "b.csv").write_text("name,cell2,cell1,cell3\nage,50,40.0,60\ny,3,9,4\n")
    study = read_study(formats.h5(), [tmp_path / "a.csv", tmp_path / "b.csv"])
    assert study.column("age").tolist() == [30, 40, 50, 60]
    assert_array_equal(study.column("b.csv:y"), [np.nan, 9, 3, 4])
    with pytest.raises(ValueError, match="differ for the sample 'cell1'"):
        study.column("y")
