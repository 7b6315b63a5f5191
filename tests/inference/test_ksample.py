from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist

import gpudep
from gpudep.runtime.arrays import to_numpy


def naive_energy(*samples, distance=cdist):
    def term(a, b):
        gap = 2 * distance(a, b).mean() - distance(a, a).mean() - distance(b, b).mean()
        return len(a) * len(b) / (len(a) + len(b)) * gap

    return sum(term(a, b) for a, b in combinations(samples, 2))


def draw(*sizes, p=3):
    g = np.random.default_rng(0)
    return [g.normal(0.2 * i, size=(size, p)) for i, size in enumerate(sizes)]


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("sizes", [(20, 31), (10, 30, 60), (1, 2, 9, 5, 14)])
def test_energy_matches_its_definition_on_every_backend(sizes, p, backend):
    samples = draw(*sizes, p=p)
    result = gpudep.ksample(*map(backend, samples), n_resamples=19, rng=1)
    assert result.statistic == pytest.approx(naive_energy(*samples), rel=1e-10)
    with gpudep.array_api_only():
        plain = gpudep.ksample(*samples, n_resamples=19, rng=1, workers=1)
    np.testing.assert_allclose(to_numpy(result.null_distribution), plain.null_distribution)
    assert result.pvalue == plain.pvalue


def test_energy_matches_r(shared_data):
    table = pd.read_csv(shared_data / "szekely" / "expected_energy.csv")
    rows = table[table.statistic == "eqdist.e"]
    assert len(rows) == 2
    for row in rows.itertuples():
        data = pd.read_csv(shared_data / "szekely" / row.file)
        data = data if row.rows == "all" else data.query(row.rows)
        samples = [group[row.x.split(";")] for _, group in data.groupby(row.y)]
        assert gpudep.ksample(*samples).statistic == pytest.approx(row.value, rel=1e-12)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_null_draws_the_energies_of_regrouped_samples(copies, backend):
    """A unit that holds copies of one sample stands for that sample."""
    labels = np.repeat(np.arange(3), (1, 2, 3))
    units = np.repeat(np.arange(6), copies)
    (x,) = draw(6)
    possible = [
        naive_energy(*(x[np.array(order) == g] for g in range(3)))
        for order in set(permutations(labels))
    ]
    result = gpudep.ksample(
        backend(x[units]), groups=labels[units], units=units if copies > 1 else None, rng=0
    )
    gaps = np.abs(to_numpy(result.null_distribution)[:, None] - possible)
    assert gaps.min(axis=1).max() < 1e-10 and gaps.min(axis=0).max() < 1e-10
    assert result.statistic == pytest.approx(naive_energy(*(x[labels == g] for g in range(3))))


def test_identical_samples_have_no_energy_but_keep_their_null():
    result = gpudep.ksample([0, 4], [0, 4], rng=0)
    assert (result.statistic, result.pvalue) == (pytest.approx(0, abs=1e-12), 1)
    assert result.null_distribution.max() == pytest.approx(8)
    assert tuple(gpudep.ksample(np.ones(9), np.ones(7))) == (0, 1)


def test_energy_beats_dcor_when_the_smallest_of_unequal_groups_shifts():
    g, labels = np.random.default_rng(0), np.repeat(list("abc"), [10, 30, 160])
    found = np.zeros(2)
    for _ in range(60):
        x = g.normal(size=200) + (labels == "a")
        tests = (
            gpudep.ksample(x, groups=labels, n_resamples=99, rng=g),
            gpudep.dcor(x, labels, rng=g),
        )
        found += [test.pvalue <= 0.05 for test in tests]
    assert found[0] > found[1] + 15


def test_mmd_is_the_biased_discrepancy_with_the_pooled_median():
    a, b = draw(20, 30)
    width = np.median(pdist(np.vstack([a, b])))
    aa, bb, ab = (
        np.exp(-(cdist(*s) ** 2) / (2 * width**2)).mean() for s in [(a, a), (b, b), (a, b)]
    )
    assert gpudep.ksample(a, b, test="mmd").statistic == pytest.approx(12 * (aa + bb - 2 * ab))


def test_mmd_on_a_linear_kernel_compares_means():
    a, b = draw(20, 30)
    found = gpudep.ksample(a, b, test="mmd", kernel=lambda x: x @ x.T).statistic
    assert found == pytest.approx(12 * np.sum((a.mean(0) - b.mean(0)) ** 2))


@pytest.mark.parametrize("kernel", [None, "gaussian"])
def test_mgc_is_mgc_against_the_label(kernel):
    samples, labels = draw(15, 20, 25), np.repeat(list("abc"), [15, 20, 25])
    result = gpudep.ksample(*samples, test="mgc", kernel=kernel, rng=0)
    expected = gpudep.mgc(np.vstack(samples), labels, kernel=kernel, rng=0)
    assert tuple(result) == pytest.approx(tuple(expected))
    assert result.optimal_scale == expected.optimal_scale


def test_every_form_of_the_same_samples_gives_one_result():
    a, b = draw(12, 17)
    whole, groups = np.vstack([a, b]), ["u"] * 12 + ["v"] * 17
    frames = pd.DataFrame(a, columns=list("pqr")), pd.DataFrame(b[:, ::-1], columns=list("rqp"))
    expected = tuple(gpudep.ksample(a, b, rng=0))
    for result in (
        gpudep.ksample(*frames, rng=0),
        gpudep.ksample(sparse.csr_array(a), b.tolist(), rng=0),
        gpudep.ksample(cdist(whole, whole), groups=groups, metric="precomputed", rng=0),
        gpudep.ksample(a + 1e6, b + 1e6, rng=0),
        gpudep.ksample(np.vstack([[np.nan] * 3, a]), b, nan_policy="omit", rng=0),
    ):
        assert tuple(result) == pytest.approx(expected)
    assert gpudep.ksample(a * 1e-150, b * 1e-150).statistic * 1e150 == pytest.approx(expected[0])


def test_labels_and_dates_mean_the_same_in_every_sample():
    a, b = np.array([1, 1, 2, 5]), np.array([5, 5, 7, 2, 5])
    as_labels = naive_energy(a, b, distance=lambda u, v: u[:, None] != v)
    for form in (lambda v: v.astype(str), lambda v: pd.Series(v, dtype="category"), pd.Categorical):
        assert gpudep.ksample(form(a), form(b)).statistic == pytest.approx(as_labels)
    days = gpudep.ksample(a.astype("datetime64[D]"), b.astype("datetime64[D]"))
    zoned = [pd.Series(pd.to_datetime(v, unit="s", utc=True)) for v in (a, b)]
    assert (
        gpudep.ksample(zoned[0], zoned[1].to_frame(), rng=0).pvalue
        == gpudep.ksample(a, b, rng=0).pvalue
    )
    assert days.statistic == pytest.approx(naive_energy(a[:, None], b[:, None]))


def test_strata_remove_a_batch_effect():
    g = np.random.default_rng(0)
    batches = [np.repeat(["x", "y"], [40, 10]), np.repeat(["y", "x"], [40, 10])]
    a, b = (g.normal(size=50) + 3 * (batch == "y") for batch in batches)
    assert gpudep.ksample(a, b, rng=0).pvalue == 0.001
    assert gpudep.ksample(a, b, strata=batches, rng=0).pvalue > 0.05


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (([1, 2],), {}, "two or more samples"),
        (([1, 2], []), {}, r"samples\[1\] has no complete"),
        (([1, 2], [3, np.nan]), {}, r"samples\[1\] has a missing or infinite value in row 1"),
        (([1, 2], [[3, 4]]), {}, "same number of columns"),
        (([1, 2], ["a"]), {}, r"samples\[1\] holds labels"),
        ((pd.DataFrame([[1, 2]]), pd.DataFrame([[1, 2]], columns=[0, "z"])), {}, "'z'"),
        (([1, 2], [3]), {"test": "anova"}, "test must be"),
        (([1, 2], [3]), {"kernel": "gaussian"}, 'test="mmd"'),
        (([1, 2], [3]), {"metric": "precomputed"}, "groups="),
        (([1, 2], [3]), {"strata": [0, 1, 0]}, "one for each sample"),
        (([1, 2], [3, 4]), {"units": [[0, 1], [0, 1]]}, "groups to be constant"),
        (([1, 2],), {"groups": [7, 7]}, "two different values"),
        (([1, 2], [3]), {"test": "mgc"}, "samples and groups need at least 5"),
        (([[1, 2]], [[0, 0]]), {"metric": "cosine"}, "row 1 of samples"),
    ],
)
def test_bad_input_is_refused_by_name(samples, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpudep.ksample(*samples, **options)


@pytest.mark.parametrize("library", ["pandas", "xarray"])
def test_strata_follow_the_names_of_their_observations(library):
    pytest.importorskip(library)
    named = pd.Series.to_xarray if library == "xarray" else pd.Series.copy
    g, strata = np.random.default_rng(0), pd.Series(np.arange(30) // 10)
    a, b = (pd.Series(5 * strata + g.normal(size=30)) for _ in range(2))
    expected = gpudep.ksample(a, b, strata=[strata, strata], rng=0)
    mixed = named(strata.sample(frac=1, random_state=0))
    found = gpudep.ksample(named(a), named(b), strata=[mixed, mixed], rng=0)
    np.testing.assert_array_equal(found.null_distribution, expected.null_distribution)
