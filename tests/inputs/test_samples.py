import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.inputs.conversion import as_sample
from gpudep.inputs.samples import complete_samples

pa = pytest.importorskip("pyarrow")
dask_array = pytest.importorskip("dask.array")
NAN = np.nan
STEPS = np.random.default_rng(0).permutation(20)
DAYS = [datetime.date(2020, 1, 1) + datetime.timedelta(int(step)) for step in STEPS]


@pytest.mark.parametrize(
    ("data", "values", "labels"),
    [
        ([1, None, Decimal("2.5")], [1, NAN, 2.5], False),
        (np.ma.masked_equal([1, 9, 3], 9), [1, NAN, 3], False),
        (pd.Series([1, pd.NA, 3], dtype="Int8"), [1, NAN, 3], False),
        (pd.Series([1, pd.NA, 3], dtype=object), [1, NAN, 3], False),
        (pd.Index([5, 3, 1]), [5, 3, 1], False),
        (np.array(["2020-01-03", "NaT", "2020-01-01"], "M8[D]"), [2, NAN, 0], False),
        (["b", "a", "b"], [0, 1, 0], True),
        (["b", NAN, "nan"], [0, NAN, 2], True),
        ([True, False, True], [0, 1, 0], True),
        (pd.Series([True, None, False], dtype="boolean"), [0, NAN, 2], True),
        (pd.Categorical([3, None, 1]), [0, NAN, 2], True),
    ],
)
def test_one_column_is_numbers_or_labels(data, values, labels):
    sample = as_sample(data, "x")
    np.testing.assert_array_equal(sample.values[:, 0], values)
    assert sample.labels is labels


def test_discrete_makes_each_distinct_row_a_label():
    frame = pd.DataFrame({"site": list("aabb"), "dose": [0.0, -0.0, 1.0, 0.0]})
    assert as_sample(frame, "x", discrete=True).values[:, 0].tolist() == [0, 0, 1, 2]
    ids = np.array([2**60, 2**60 + 1, 2**60])
    assert as_sample(ids, "x", discrete=True).values[:, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            pd.DataFrame({"site": ["a", "b"], "age": [1, 2]}),
            r"labels \['site'\] and numbers \['age'",
        ),
        ([1.5, "NA", 2.0], "mixes numbers and text, such as 1.5 and 'NA'"),
        ([["a", "b"], ["c", "d"]], "2 columns of text"),
        ([f"{step}.5" for step in STEPS], "different for most samples"),
        (np.array(DAYS, dtype=str), "different for most samples, such as '2020"),
        ([DAYS[0], datetime.timedelta(1)], "several kinds of time"),
        ([[1, 2], [3]], "rows of one length"),
        (3.0, "must have shape"),
        (np.empty((5, 0)), "must have shape"),
    ],
)
def test_ambiguous_input_is_refused_with_the_cause(data, message):
    with pytest.raises(ValueError, match=f"x .*{message}"):
        as_sample(data, "x")


def test_a_precomputed_frame_is_aligned_on_both_axes():
    names, d = list("abc"), np.array([[0, 1, 2], [1, 0, 3], [2, 3, 0.0]])
    frame = pd.DataFrame(d, index=names, columns=names).loc[list("cab"), list("bca")]
    variables = {"x": pd.Series([1, 2, 3], index=names), "y": frame}
    samples = complete_samples(variables, nan_policy="raise", square=["y"])
    np.testing.assert_array_equal(samples["y"].values, d)


def test_omitting_a_sample_takes_its_row_and_column_from_a_matrix():
    x = np.array([0, 1, NAN, 3, 7])
    variables = {"x": np.abs(x[:, None] - x), "y": ["a", None, "b", "c", "a"]}
    samples = complete_samples(variables, nan_policy="omit", square=["x"])
    assert samples["x"].values.tolist() == [[0, 3, 7], [3, 0, 4], [7, 4, 0]]
    assert samples["y"].values[:, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "x",
    [
        DAYS,
        list(pd.to_datetime(DAYS, utc=True)),
        pa.array(DAYS),
        pd.Series(DAYS, dtype=pd.ArrowDtype(pa.date32())),
        pd.PeriodIndex(DAYS, freq="D"),
        np.ma.array(np.array(DAYS, "M8[D]")),
        [day - DAYS[3] for day in DAYS],
        [datetime.time(9, step) for step in STEPS],
        pd.Series(STEPS + 2**60, dtype="Int64"),
        [2**70 + int(step) for step in STEPS],
        dask_array.from_array(STEPS / 2),
    ],
)
def test_quantities_in_any_container_give_the_result_of_plain_numbers(x):
    found, expected = (gpudep.mgc(v, STEPS**2 % 50, null=None) for v in (x, STEPS))
    assert found.statistic == pytest.approx(expected.statistic, abs=1e-12)
    assert isinstance(found.mgc_map, np.ndarray)


def test_declared_labels_may_all_differ():
    ids = STEPS.astype(str)
    assert as_sample(pd.Categorical(ids), "x").labels
    assert as_sample(ids, "x", discrete=True).labels
