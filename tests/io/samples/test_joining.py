import numpy as np
import pandas as pd
import pytest

from gpudep.io import read_metadata, read_study


@pytest.fixture
def study(tmp_path):
    def read(ids, columns, genes=("g", "h"), **options):
        values = np.arange(len(ids) * len(genes)).reshape(len(ids), -1)
        pd.DataFrame(values, index=ids, columns=genes).to_csv(tmp_path / "data.csv")
        pd.DataFrame(columns).to_csv(tmp_path / "samples.csv", index=False)
        return read_study(tmp_path / "data.csv", tmp_path / "samples.csv", **options)

    return read


def test_samples_are_paired_by_id_and_the_rest_are_reported(study):
    joined = study(list("abcd"), {"y": [4, 9, 1, 3], "who": list("dzac")})
    assert joined.column("y").to_dict() == {"a": 1, "c": 3, "d": 4}
    assert joined.features.block(0, 1).ravel().tolist() == [0, 4, 6]
    assert joined.notes == [
        "Left out 1 of 4 samples of data.csv, not in samples.csv: 'b'.",
        "Left out 1 of 4 samples of samples.csv, not in data.csv: 'z'.",
    ]


@pytest.mark.parametrize(
    ("ids", "theirs", "message"),
    [
        (list("abc"), list("xyz"), "never by position"),
        (list("abb"), list("abc"), "data.csv has the sample ID 'b' more than once"),
        (list("abc"), list("aac"), "samples.csv has the sample ID 'a' more than once"),
        (["007", "100", "101"], ["7", "100", "101"], "'007' where samples.csv has '7'"),
        (["X1.a", "X2.a"], ["1-a", "2-a"], "'X1.a' where samples.csv has '1-a'"),
        (["ACGTACGT-1", "TTTTACGT-1"], ["ACGTACGT", "TTTTACGT"], "'ACGTACGT-1' where"),
    ],
)
def test_ids_that_cannot_be_paired_are_refused(study, ids, theirs, message):
    with pytest.raises(ValueError, match=message):
        study(ids, {"sample": theirs, "y": 0.5})


def test_two_possible_id_columns_need_a_choice(study):
    columns = {"row": [1, 2, 3], "mouse": [3, 1, 2], "y": [30, 10, 20]}
    with pytest.raises(ValueError, match=r"'row', 'mouse'.*--id"):
        study([1, 2, 3], columns)
    assert study([1, 2, 3], columns, id_column="mouse").column("y").tolist() == [10, 20, 30]


def test_ids_on_both_axes_need_a_choice(study):
    arguments = list("abc"), {"id": list("abc"), "y": 0.5}, list("abc")
    with pytest.raises(ValueError, match="--features-in"):
        study(*arguments)
    assert study(*arguments, features_in="rows").features.block(0, 1).T.tolist() == [[0, 1, 2]]
    assert study(*arguments, features_in="columns").features.block(0, 1).T.tolist() == [[0, 3, 6]]


def test_integer_ids_in_parquet_match_their_text(tmp_path):
    (tmp_path / "data.csv").write_text("id,g\n1,0.5\n2,1.5\n3,2.5\n")
    pd.DataFrame({"id": [3.0, 1.0, 2.0], "y": [7, 8, 9]}).to_parquet(tmp_path / "samples.parquet")
    joined = read_study(tmp_path / "data.csv", tmp_path / "samples.parquet")
    assert joined.column("y").tolist() == [8, 9, 7]


@pytest.fixture
def column(tmp_path):
    def read(values, name="y", **options):
        pd.DataFrame({"n": range(len(values)), "y": values}).to_csv(tmp_path / "t.csv", index=False)
        return read_metadata(tmp_path / "t.csv").column(name, **options)

    return read


def test_codes_are_numbers_until_they_are_declared_labels(column):
    assert column(["1", "01", "2"], name="Y").tolist() == [1, 1, 2]
    assert column(["1", "01", "2"], labels=True).tolist() == ["1", "01", "2"]


def test_labels_are_trimmed_and_keep_words_that_mean_missing_among_numbers(column):
    labels = column(["None", " + ", "-", "NA", "+", "two\nlines"])
    assert labels.isna().tolist() == [False, False, False, True, False, False]
    assert labels.dropna().tolist() == ["None", "+", "-", "+", "two\nlines"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "about 2", "3"], "mixes numbers with text, such as 'about 2'"),
        (["case", "control", "Case"], "both 'Case' and 'case'"),
        ([f"{i} kg" for i in range(30)], "different for most samples"),
    ],
)
def test_a_column_that_looks_mistyped_is_refused_unless_declared(column, values, message):
    with pytest.raises(ValueError, match=message):
        column(values)
    assert column(values, labels=True).tolist() == values


def test_batches_that_differ_only_in_case_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text("n,batch\n1,a\n2,A\n")
    with pytest.raises(ValueError, match="both 'A' and 'a'"):
        read_metadata(tmp_path / "t.csv").groups("batch")


def test_a_wrong_column_name_lists_the_near_ones(study):
    with pytest.raises(ValueError, match="Did you mean 'Annotation'"):
        study(list("ab"), {"id": list("ab"), "Annotation": "T"}).column("anotation")
