import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpudep.datasets import mgc_tutorial, pbmc68k

anndata = pytest.importorskip("anndata")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_the_cells_equal_their_source(shared_data):
    source = anndata.read_h5ad(shared_data / "pbmc68k_reduced" / "10x_pbmc68k_reduced.h5ad")
    cells = pbmc68k()
    assert_array_equal(cells.expression, source.raw.X.toarray())
    assert_array_equal(cells.genes, source.raw.var_names)
    assert_array_equal(cells.cells, source.obs_names)
    assert_array_equal(cells.bulk_labels, source.obs["bulk_labels"])
    assert_array_equal(cells.s_score, source.obs["S_score"])
    assert_array_equal(cells.pcs, source.obsm["X_pca"][:, :10])


@pytest.mark.parametrize("name", ["linear", "spiral", "spiral_1000"])
def test_the_tutorial_samples_equal_their_source(shared_data, name):
    source = np.loadtxt(shared_data / "mgc_tutorial" / f"{name}.csv", delimiter=",", skiprows=1)
    assert_array_equal(mgc_tutorial(name), source.T)


def test_a_gene_is_found_by_name():
    cells = pbmc68k()
    assert_array_equal(cells.gene("LYZ"), cells.frame()["LYZ"])
    with pytest.raises(KeyError, match="Did you mean 'LYZ'"):
        cells.gene("lyz")
