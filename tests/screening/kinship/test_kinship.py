import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import gpudep
from gpudep.features.matrix import InMemory
from gpudep.geometry.covariates.regression import Regression
from gpudep.io import read_features
from gpudep.planning import kinship
from gpudep.screening import checkpoint
from gpudep.screening.kinship.mixed_model import Spectrum
from gpudep.screening.kinship.snps import Stretches
from tests.screening.genotypes import families, polygenic, sibling_kinship, write_bed

N, SNPS, SIBLINGS = 400, 4000, 8
CHROMOSOMES = np.arange(SNPS) * 4 // SNPS + 1
K = sibling_kinship(N, SIBLINGS)


@pytest.fixture(scope="module")
def related(tmp_path_factory):
    """Genotypes, their file, and a heritable trait that none of them affects."""
    g = np.random.default_rng(0)
    x = families(g, N, g.uniform(0.1, 0.5, 2 * SNPS), SIBLINGS)
    path = write_bed(tmp_path_factory.mktemp("related") / "g", x[:, :SNPS], CHROMOSOMES)
    return x[:, :SNPS], read_features(path), polygenic(g, x[:, SNPS:], 0.7)


def mean_chi_square(pvalues):
    return stats.chi2.isf(pvalues, 1).mean()


def said(table, words):
    return any(words in note for note in table.attrs["notes"])


def test_the_heritability_and_whitening_are_those_of_a_full_eigendecomposition(related):
    x, _, y = related
    z = stats.zscore(x)
    regression = Regression.on(np.arange(N) % 2).with_columns(np.arange(N)[:, None] ** 2.0)[0]
    residuals = regression.column_residuals(y[:, None])
    spectrum = Spectrum.of(lambda v: z @ (z.T @ v), regression, residuals)
    values, vectors = np.linalg.eigh(
        regression.column_residuals(z) @ regression.column_residuals(z).T
    )
    values, vectors = values[3:] / values[3:].mean(), vectors[:, 3:]
    rotated = vectors.T @ residuals[:, 0]

    def deviance(h):
        return np.log(np.sum(rotated**2 / (h * values + 1 - h))) + np.log(h * values + 1 - h).mean()

    (h,) = spectrum.heritabilities(residuals)
    assert h == pytest.approx(min(np.linspace(0, 0.99, 100), key=deviance), abs=0.07)
    white = vectors @ (rotated / np.sqrt(h * values + 1 - h))
    white *= np.linalg.norm(residuals) / np.linalg.norm(white)
    np.testing.assert_allclose(spectrum.whitened(residuals)[:, 0], white, atol=0.01)


@pytest.mark.parametrize("kind", ["numbers", "two labels", "three labels", "hsic", "design"])
def test_a_matrix_removes_the_inflation_of_families(related, kind, device):
    x, _, y = related
    options = {
        "hsic": {"test": "hsic"},
        "design": {"strata": np.arange(N) % 2, "covariates": x[:, -1]},
    }
    labels = {"two labels": y > 0, "three labels": pd.qcut(y, 3, labels=list("abc"))}
    options = options.get(kind, {}) | {"rng": 0, "device": device}
    x = x[:, : 1500 if device == "cpu" else 600]
    table = gpudep.screen(x, labels.get(kind, y), kinship=K, **options)
    assert mean_chi_square(table["pvalue"]) == pytest.approx(1, abs=0.15)
    assert mean_chi_square(table["linear_pvalue"]) == pytest.approx(1, abs=0.15)
    assert said(table, "kinship matrix")


def test_a_genotype_file_is_adjusted_by_default_and_an_array_when_asked(related):
    x, file, y = related
    for plain in (gpudep.screen(file, y, kinship=None, rng=0), gpudep.screen(x, y, rng=0)):
        assert plain.attrs["inflation"] > 1.6
        assert not plain.attrs["notes"]
    for table, left_out in [
        (gpudep.screen(file, y, rng=0), "chromosome"),
        (gpudep.screen(x, y, kinship="auto", rng=0), "stretch"),
    ]:
        assert mean_chi_square(table["pvalue"]) == pytest.approx(1, abs=0.15)
        assert said(table, f"without the tested {left_out}")


def test_without_inflation_the_table_is_the_plain_one(related):
    _, file, y = related
    table = gpudep.shuffled_control(file, y, rng=0)
    pd.testing.assert_frame_equal(table, gpudep.shuffled_control(file, y, kinship=None, rng=0))
    assert not table.attrs["notes"]


def test_effects_and_power_are_near_those_of_generalised_least_squares(related):
    x, file, y = related
    causal = [100, 1100, 2100]
    y = y + x[:, causal] @ [0.6, -0.6, 0.6]
    table = gpudep.screen(file, y, rng=0).iloc[causal]
    root = np.linalg.inv(np.linalg.cholesky(0.75 * K + 0.25 * np.eye(N)))
    for snp, (_, row) in zip(causal, table.iterrows(), strict=True):
        design = root @ np.c_[x[:, snp], np.ones(N)]
        (slope, _), (residual,) = np.linalg.lstsq(design, root @ y)[:2]
        wald = slope**2 / np.linalg.inv(design.T @ design)[0, 0] / residual * (N - 2)
        assert row["effect"] == pytest.approx(slope, rel=0.2)
        assert mean_chi_square(row["pvalue"]) > 0.6 * wald


def test_a_region_gets_the_rows_of_the_whole_screen(related):
    _, file, y = related
    region = gpudep.screen(file, y, filters=gpudep.Filters(regions=["2"]), rng=0)
    whole = gpudep.screen(file, y, rng=0).loc[region.index]
    np.testing.assert_allclose(region["statistic"], whole["statistic"], atol=1e-6)


@pytest.mark.parametrize("most_samples", [N, N - 1])
def test_ancestry_is_allowed_for_by_the_matrix_or_else_by_components(monkeypatch, most_samples):
    monkeypatch.setattr(kinship, "MOST_SAMPLES", most_samples)
    g = np.random.default_rng(1)
    population = np.arange(N) % 3
    x = g.binomial(2, g.beta(4, 4, (3, 2000))[population])
    table = gpudep.screen(x, population + (1 + population) * g.normal(size=N), kinship="auto")
    assert mean_chi_square(table["pvalue"]) == pytest.approx(1, abs=0.12)
    assert said(table, "leading components") == (most_samples < N)


def test_a_frame_is_matched_by_id_and_samples_without_y_are_dropped(related):
    x, file, y = related
    file, y = file.select_features(np.arange(50)), np.where(np.arange(N) % 7, y, np.nan)
    kept = np.isfinite(y)
    expected = gpudep.screen(x[kept, :50], y[kept], kinship=K[kept][:, kept], rng=0)
    frame = pd.DataFrame(K, index=file.sample_ids, columns=file.sample_ids)
    mixed = frame[kept].sample(frac=1, random_state=0).loc[:, kept]
    for matrix in (K / 2, sparse.csr_array(K), frame, mixed):
        table = gpudep.screen(file, y, kinship=matrix, rng=0)
        np.testing.assert_allclose(table["pvalue"], expected["pvalue"], rtol=1e-3)


def test_a_matrix_with_negative_eigenvalues_works(related):
    x, _, y = related
    noise = np.random.default_rng(0).normal(size=(N, N)) / 80
    assert np.linalg.eigvalsh(K + noise + noise.T)[0] < 0
    table = gpudep.screen(x[:, :1500], y, kinship=K + noise + noise.T, rng=0)
    assert mean_chi_square(table["pvalue"]) == pytest.approx(1, abs=0.2)


def test_permutation_agrees_with_the_formula(related):
    x, _, y = related
    formula = gpudep.screen(x[:, :150], y, kinship=K, rng=0)
    permuted = gpudep.screen(x[:, :150], y, kinship=K, null="permutation", rng=0)
    assert np.median(permuted["pvalue"] / formula["pvalue"]) == pytest.approx(1, abs=0.1)


def test_repeated_samples_as_units_give_the_screen_of_the_units(related):
    x, _, y = related
    twice = np.repeat(np.arange(N), 2)
    table = gpudep.screen(x[twice, :40], y[twice], kinship=K[twice][:, twice], units=twice, rng=0)
    expected = gpudep.screen(x[:, :40], y, kinship=K, rng=0)
    np.testing.assert_allclose(table["pvalue"], expected["pvalue"], rtol=0.02)


def test_mgc_notes_inflation_and_refuses_a_matrix(related):
    _, file, y = related
    options = {"test": "mgc", "null": None, "filters": gpudep.Filters(features=["rs0"])}
    assert said(gpudep.screen(file, y, **options), "cannot allow for")
    with pytest.raises(ValueError, match="cannot allow for kinship"):
        gpudep.screen(file, y, kinship=K, **options)


def test_a_checkpoint_belongs_to_its_matrix(related, tmp_path):
    x, _, y = related
    options = {"checkpoint": tmp_path / "c", "rng": 0}
    first = gpudep.screen(x[:, :20], y, kinship=K, **options)
    pd.testing.assert_frame_equal(gpudep.screen(x[:, :20], y, kinship=K, **options), first)
    for other in (None, sibling_kinship(N, 2)):
        with pytest.raises(ValueError, match="differs in kinship"):
            gpudep.screen(x[:, :20], y, kinship=other, **options)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (K[1:, 1:], r"shape \(400, 400\)"),
        (True, r"shape \(400, 400\)"),
        (np.tril(K), "symmetric"),
        (1 - K, "distances"),
        (np.where(np.arange(N)[:, None] == 3, np.nan, K), "row 3"),
        (K.astype(str), "numbers"),
        (pd.DataFrame(K), "lacks 400 of the samples"),
        ("loco", "must be one of"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(related, matrix, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gpudep.screen(related[1], related[2], kinship=matrix)


def test_auto_refuses_what_are_not_genotypes(related):
    with pytest.raises(ValueError, match="genotypes from 0 to 2"):
        gpudep.screen(related[0] * 3, related[2], kinship="auto")


def test_one_linked_locus_is_not_taken_for_relatedness(tmp_path):
    g = np.random.default_rng(0)
    causal = g.binomial(2, 0.4, N)
    x = np.where(g.random((N, 300)) < 0.7, causal[:, None], g.binomial(2, 0.4, (N, 300)))
    file, y = read_features(write_bed(tmp_path / "g", x, 1)), causal + 3 * g.normal(size=N)
    table = gpudep.screen(file, y, null=None)
    pd.testing.assert_frame_equal(table, gpudep.screen(file, y, kinship=None, null=None))
    assert said(table, "not checked")


def test_the_skew_factor_is_the_ratio_of_a_rare_variants_third_moments():
    g = np.random.default_rng(0)
    regression = Regression.on(np.zeros(N, dtype=int))
    cases = polygenic(g, families(g, N, np.full(500, 0.5), SIBLINGS), 0.6) > 1
    y = regression.column_residuals(cases[:, None] * 1.0)
    spectrum = Spectrum.of(K.__matmul__, regression, y)
    white = spectrum.whitened(y)[:, 0]
    expected = 1 + 3 * white**2 @ (K - np.eye(N)) @ white / np.sum(white**3)
    assert expected > 1.2
    assert spectrum.skew_factor(white[:, None]) == pytest.approx(expected, abs=0.1)


def test_sets_and_sex_chromosomes_are_adjusted_too(related, tmp_path):
    x, _, y = related
    names = np.repeat(["1", "2", "3", "X", "Y"], [1000, 1000, 1000, 500, 500])
    sex = np.arange(N) % 2 + 1
    x = np.where((names == "Y") & (sex == 1)[:, None], 2 * (x > 0), x)
    file = read_features(write_bed(tmp_path / "g", x, names, sex))
    table = gpudep.screen(file, y, filters=gpudep.Filters(regions=["X", "Y"]), rng=0)
    for _, rows in table.dropna(subset="pvalue").groupby("chromosome"):
        assert mean_chi_square(rows["pvalue"]) == pytest.approx(1, abs=0.25)
    sets = gpudep.screen(file, y, groups={j: [f"rs{j}", f"rs{j + 1}"] for j in range(0, 200, 2)})
    assert mean_chi_square(sets["pvalue"]) < 1.45


def test_a_constant_y_has_no_hits(related):
    table = gpudep.screen(related[0][:, :5], np.ones(N), kinship=K)
    assert (table["pvalue"] == 1).all()


def test_a_checkpoint_begun_in_format_1_gets_no_kinship(related, tmp_path):
    _, file, y = related
    path = tmp_path / "c"
    options = {"checkpoint": path, "filters": gpudep.Filters(features=["rs0", "rs1"]), "null": None}
    plain = gpudep.screen(file, y, kinship=None, **options)
    with np.load(path) as archive:
        header = json.loads(str(archive["header"])) | {checkpoint.FROM_FORMAT_1: True}
        records = archive["records"]
    del header["kinship"]
    with path.open("wb") as saved:
        np.savez(saved, header=json.dumps(header), records=records)
    with pytest.raises(ValueError, match="differs in kinship"):
        gpudep.screen(file, y, kinship=K, **options)
    resumed = gpudep.screen(file, y, **options)
    pd.testing.assert_frame_equal(resumed, plain)
    assert not resumed.attrs["notes"]


def test_a_segment_of_one_chromosome_is_left_out_with_its_neighbours():
    stretches = Stretches.of(InMemory(np.zeros((4, 120))))
    assert stretches.near(5, np.arange(120)).tolist() == list(range(40, 70))
