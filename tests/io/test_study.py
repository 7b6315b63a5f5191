import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpudep.features import spool
from gpudep.io import read_features, read_study

h5py = pytest.importorskip("h5py")
FORMATS = ["h5ad", "tenx", "old_tenx", "h5", "old_h5", "bed", "parquet", "tsv"]


def values(features):
    blocks = [features.block(i, i + 7) for i in range(0, features.n_features, 7)]
    return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("piece_bytes", [400, spool.PIECE_BYTES])
def test_every_format_gives_the_same_study(formats, monkeypatch, name, piece_bytes):
    monkeypatch.setattr(spool, "PIECE_BYTES", piece_bytes)
    study = read_study(getattr(formats, name)(), formats.samples())
    assert study.column("number").tolist() == list(range(1, 41))
    assert len(study.notes) == 1
    for features in (study.features, pickle.loads(pickle.dumps(study.features))):
        assert_array_equal(values(features), formats.counts[1:])
        assert tuple(features.names) == formats.genes
        assert tuple(features.sample_ids) == formats.cells[1:]
        assert features.fingerprint() == study.features.fingerprint()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.97])
def test_a_truncated_file_is_named(formats, name, kept):
    path = getattr(formats, name)()
    cut = next(path.glob("*matrix.mtx*")) if path.is_dir() else path
    cut.write_bytes(cut.read_bytes()[: int(kept * cut.stat().st_size)])
    with pytest.raises(ValueError, match=f"{cut.name}.*(cut short|empty)"):
        read_study(path, formats.samples())


def test_a_matrix_market_file_that_ends_at_a_line_is_still_cut_short(formats):
    path = formats.tenx() / "matrix.mtx.gz"
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    path.write_bytes(gzip.compress(b"".join(lines[:-1])))
    with pytest.raises(ValueError, match="cut short"):
        read_features(path)


def test_impossible_sparse_indices_are_refused(formats):
    with h5py.File(path := formats.h5ad(), "r+") as file:
        file["X/indices"][3] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        read_features(path).block(0, 1)


def test_damage_inside_a_compressed_matrix_names_the_file(formats):
    with h5py.File(path := formats.h5ad(), "r+") as file:
        data = file.create_dataset("X/packed", data=file["X/data"], compression="gzip")
        data.id.write_direct_chunk((0,), b"not gzip")
        del file["X/data"]
        file.move("X/packed", "X/data")
    with pytest.raises(ValueError, match=r"data\.h5ad is cut short, damaged"):
        read_features(path).block(0, 1)


def test_an_h5ad_offers_its_layers_obs_and_obsm(formats):
    path = formats.h5ad()
    assert_array_equal(values(read_features(path, layer="twice")), 2 * formats.counts)
    assert_array_equal(values(read_features(path, use_raw=True)), formats.counts[:, :5])
    study = read_study(path, formats.samples())
    assert study.column("cluster").dtype == "category"
    assert_array_equal(study.column("X_pca"), formats.counts[1:, :2] / 2)
    with pytest.raises(ValueError, match="Did you mean 'twice'"):
        read_features(path, layer="twce")


def test_plink_gives_missing_calls_positions_and_its_own_phenotype(formats):
    genotypes = np.where(np.eye(41, 30), np.nan, formats.counts).astype(np.float32)
    study = read_study(formats.bed(genotypes).with_suffix(""))
    assert_array_equal(values(study.features), genotypes)
    assert study.features.annotations["chromosome"][-1] == "X"
    assert study.features.annotations["position"][-1] == 2900
    assert study.column("phenotype").value_counts().to_dict() == {"case": 20, "control": 20}


def test_packed_calls_follow_selections_of_samples_and_variants(formats):
    genotypes = np.where(np.eye(41, 30), np.nan, formats.counts).astype(np.float32)
    features = read_features(formats.bed(genotypes)).select_samples(np.arange(40, 0, -1))
    features = features.select_features([9, 3, 4, 5, 29]).select_samples([5, 0, 37])
    packed = features.packed([4, 1, 2, 0])
    codes = packed.codes[:, packed.rows // 4] >> 2 * (packed.rows % 4) & 3
    assert_array_equal(
        np.array([2, np.nan, 1, 0])[codes].T, genotypes[[35, 40, 3]][:, [29, 3, 4, 9]]
    )
    assert features.genotypes
    assert features.sex.shape == (3,)
    assert read_study(formats.tenx()).raw_counts
    assert read_features(formats.h5()).packed([0]) is None


def test_minus_nine_is_missing_beside_plink_unless_it_is_a_measurement(formats, tmp_path):
    (tmp_path / "p.txt").write_text("FID IID a b\n0 cell0 -9 -9\n0 cell1 1.5 -8.7\n0 cell2 2 1\n")
    study = read_study(formats.bed(), tmp_path / "p.txt")
    assert_array_equal(study.column("a"), [np.nan, 1.5, 2])
    assert_array_equal(study.column("b"), [-9, -8.7, 1])


def test_the_fingerprint_of_a_file_follows_its_content(formats):
    before = read_features(formats.bed()).fingerprint()
    assert read_features(formats.bed()).fingerprint() == before
    changed = formats.counts.astype(np.float32)
    changed[20, 20] = np.nan
    assert read_features(formats.bed(changed)).fingerprint() != before


def test_the_real_sets_have_their_documented_shapes(shared_data):
    cells = read_study(shared_data / "pbmc4k_10x", shared_data / "pbmc4k_10x/cell_metadata.csv")
    block = cells.features.block(0, 33_694)
    assert block.shape == (2170, 33_694)
    assert (np.diff(block.indptr) == 0).sum() == 15_326
    snps = read_study(shared_data / "plink_t1d/t1d.bed", shared_data / "plink_t1d/phenotypes.csv")
    assert np.isnan(snps.features.block(0, 9600)).all(axis=0).sum() == 45
    folder = shared_data / "bladderbatch"
    arrays = read_study(folder / "expression.tsv.gz", folder / "samples.csv")
    assert (arrays.features.n_samples, arrays.features.n_features) == (57, 22_283)
    old = read_study(shared_data / "pbmc68k_reduced/10x_pbmc68k_reduced.h5ad", use_raw=True)
    assert old.features.block(0, 765).nnz == 174_400
    assert old.column("bulk_labels").nunique() == 10
    assert old.column("X_pca").shape == (700, 50)


def test_10x_names_lose_the_quotes_that_r_writes(formats):
    folder = formats.tenx(end="")
    (folder / "features.tsv").write_text("".join(f'"E{g}"\t"{g} "\n' for g in formats.genes))
    (folder / "barcodes.tsv").write_text("".join(f'"{cell}"\n' for cell in formats.cells))
    features = read_features(folder)
    assert tuple(features.names) == formats.genes
    assert list(features.sample_ids) == list(formats.cells)
