import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpudep
from gpudep.io import read_features
from tests.screening.genotypes import write_bed

N = 400
NAMES = np.repeat(["1", "X", "Y", "MT"], [100, 300, 50, 50])
MALE = np.arange(N) % 5 < 2
SEX = np.where(MALE, 1, 2)
CAUSAL = {"1": 0, "X": 100, "Y": 400, "MT": 450}


@pytest.fixture(scope="module")
def x():
    """As PLINK stores them: a lone allele is 0 or 2, and females have no calls on Y."""
    g = np.random.default_rng(0)
    first, second = g.random((2, N, len(NAMES))) < g.uniform(0.2, 0.5, len(NAMES))
    haploid = np.isin(NAMES, ["Y", "MT"]) | (NAMES == "X") & MALE[:, None]
    values = 1.0 * first + np.where(haploid, first, second)
    return np.where((NAMES == "Y") & ~MALE[:, None], np.nan, values)


@pytest.fixture
def file(x, tmp_path):
    return read_features(write_bed(tmp_path / "g", x, NAMES, SEX))


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=N)


def on(table, chromosome):
    return table[table["chromosome"] == chromosome]


def said(table, words):
    return any(words in note for note in table.attrs["notes"])


@pytest.mark.parametrize("test", ["dcor", "hsic"])
@pytest.mark.parametrize(
    "y",
    [3 * MALE + noise(), (1 + 4 * MALE) * noise(), noise() + 2 * MALE > 1, MALE & (noise() > 0)],
    ids=["mean", "spread", "cases", "only males are cases"],
)
def test_a_trait_that_differs_by_sex_has_no_hits_on_x_y_or_mt(file, y, test, device):
    table = gpudep.screen(file, y, test=test, rng=0, device=device)
    assert not table["significant"][NAMES != "1"].any()
    assert (table["status"] == "tested").all()
    assert stats.kstest(on(table, "X")["pvalue"], "uniform").pvalue > 1e-3
    assert (on(table, "Y")["n"] == MALE.sum()).all()


@pytest.mark.parametrize("known", [0, N // 2])
@pytest.mark.parametrize("filters", [None, gpudep.Filters(features=["rs100", "rs400"])])
def test_sex_from_the_genotypes_gives_the_table_of_the_true_sex(x, file, tmp_path, known, filters):
    sex = np.where(np.arange(N) < known, SEX, 0)
    unsexed = read_features(write_bed(tmp_path / "unsexed", x, NAMES, sex))
    table, expected = (
        gpudep.screen(f, MALE + noise(), filters=filters, rng=0) for f in (unsexed, file)
    )
    pd.testing.assert_frame_equal(table, expected)
    assert said(table, f"sex of {N - known} samples")


def test_with_few_snps_on_x_sex_comes_from_y_or_is_said_to_be_unsure(x, tmp_path):
    some = [100, 101, 400, 401, 402]
    with_y = read_features(write_bed(tmp_path / "a", x[:, some], NAMES[some]))
    assert (on(gpudep.screen(with_y, noise()), "Y")["n"] == MALE.sum()).all()
    without = read_features(write_bed(tmp_path / "b", x[:, some[:2]], "X"))
    assert said(gpudep.screen(without, noise()), "too few SNPs")


@pytest.mark.parametrize("options", [{}, {"covariates": noise()}, {"null": "permutation"}])
def test_where_y_is_sex_the_sex_chromosomes_are_not_tested(file, options):
    table = gpudep.screen(file.select_features(np.arange(0, 500, 10)), MALE, rng=0, **options)
    sexual = table["chromosome"].isin(["X", "Y"])
    assert (table["status"] == np.where(sexual, "untestable within sex", "tested")).all()
    assert table["pvalue"].isna().equals(sexual)
    assert said(table, "X was not tested")


def test_y_is_not_tested_without_males(file):
    table = gpudep.screen(file, np.where(MALE, np.nan, noise()))
    assert (on(table, "X")["status"] == "tested").all()
    assert on(table, "Y")["pvalue"].isna().all()
    assert said(table, "at least 4 males, not 0")


def test_sets_with_a_snp_on_x_are_tested_within_sex(file):
    sets = {j: [f"rs{j}", f"rs{100 + j}", f"rs{101 + j}"] for j in range(30)}
    assert not gpudep.screen(file, 3 * MALE + noise(), groups=sets, rng=0)["significant"].any()


def test_units_of_both_sexes_are_adjusted_for_their_share_of_males(file):
    order = np.argsort(MALE + noise() / 2)
    units = np.argsort(order) // 4
    y = (np.bincount(units, MALE) + noise(1)[: N // 4] / 2)[units]
    table = on(gpudep.screen(file, y, units=units, rng=0), "X")
    assert (table["pvalue"] < 0.05).mean() < 0.1


def test_a_diploid_chromosome_24_is_not_taken_for_y(x, tmp_path):
    fish = read_features(write_bed(tmp_path / "fish", x[:, :100], np.arange(100) // 4 + 1))
    table = gpudep.screen(fish, x[:, 93] + noise() / 10)
    assert (table["n"] == N).all()
    assert table["effect"].iloc[93] == pytest.approx(1, abs=0.05)


def test_the_effect_of_a_label_on_y_is_against_the_other_males(x, file):
    y = np.where(noise() > x[:, 400] - 1, "control", np.where(MALE, "prostate", "breast"))
    y[~MALE] = np.where(noise() > 0, "control", "breast")[~MALE]
    y[:2] = "control", "prostate"
    table = on(gpudep.screen(file, y), "Y")
    means = pd.DataFrame(x[MALE][:, NAMES == "Y"] / 2).groupby(y[MALE]).mean()
    np.testing.assert_allclose(table["effect"], means.max() - means.min(), atol=1e-9)


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_effects_are_those_of_plink2(x, tmp_path):
    y = np.nan_to_num(x[:, list(CAUSAL.values())]).sum(axis=1) / 2 + MALE + noise()
    gaps = np.where(np.random.default_rng(1).random(x.shape) < 0.02, np.nan, x)
    path = write_bed(tmp_path / "g", gaps, NAMES, SEX)
    ids = read_features(path).sample_ids
    pd.DataFrame({"#FID": ids, "IID": ids, "y": y}).to_csv(tmp_path / "y", sep="\t", index=False)
    command = "plink2 --bfile g --pheno y --glm allow-no-covars omit-ref hide-covar --threads 1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    peer = pd.read_csv(tmp_path / "plink2.y.glm.linear", sep="\t", index_col="ID")
    table = gpudep.screen(read_features(path), y, kinship=None, rng=0)
    assert table["n"].tolist() == peer["OBS_CT"].tolist()
    np.testing.assert_allclose(table["effect"], peer["BETA"], atol=2e-3)
    assert table["significant"].iloc[list(CAUSAL.values())].all()
