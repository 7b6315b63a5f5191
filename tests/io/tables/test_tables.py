"""Tables as people save them give the clean file's values, or a message that names the cause."""

import gzip
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpudep.features import spool
from gpudep.io import read_features, read_metadata, read_study

GENES = ["NA", "=A1", "007", "dup", "dup"]
IDS = ["001", "002", "010", "NA", "1e3", "é"]
VALUES = np.random.default_rng(0).normal(5, 4, size=(6, 5)).round(4)
VALUES[1, 2] = np.nan
SCORES = [0.5, -1.25, np.nan, 3.0, 2.5, 7.75]
FRAME = pd.DataFrame(VALUES, index=pd.Index(IDS, name="sample"), columns=GENES)
SAMPLES = pd.DataFrame({"sample": IDS, "score": SCORES, "arm": ["None", "drug"] * 3})


def lines(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def missing_as(word):
    return lambda text: re.sub(r"(?<=[^\n],)(?=,|\n)", word, text)


FORMS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "aligned with spaces": lambda text: missing_as("NA")(text).replace(",", "   "),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "title": lambda text: "Study 4\n\n" + text,
    "padded title": lambda text: "Study 4" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": lines(lambda line: line + ","),
    "trailing separators on data": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "quoted": lines(lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))),
    "padded": lambda text: text.replace(",", " , "),
    "R's short header": lambda text: text.split(",", 1)[1],
    "unnamed first column": lambda text: "," + text.split(",", 1)[1],
    "typographic minus": lambda text: text.replace("-", "−"),
    "decomposed accents": lambda text: text.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    **{word: missing_as(word) for word in ["NA", "n/a", "NaN", "#N/A", "NULL", "None", "."]},
}


def save(path, text):
    path.write_bytes(text.encode())
    return path


def as_text(frame, **options):
    return frame.to_csv(lineterminator="\n", **options)


@pytest.fixture
def samples(tmp_path):
    return save(tmp_path / "samples.csv", as_text(SAMPLES[::-1], index=False))


def assert_clean(study):
    features = study.features
    assert_array_equal(np.hstack([features.block(0, 2), features.block(2, 9)]), VALUES)
    assert (features.names.tolist(), features.sample_ids.tolist()) == (GENES, IDS)
    assert_array_equal(study.column("score"), SCORES)
    assert study.column("arm").tolist() == ["None", "drug"] * 3


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("genes_in_rows", [False, True])
def test_a_saved_form_gives_the_clean_values(tmp_path, form, genes_in_rows):
    frame = FRAME.T.rename_axis("gene") if genes_in_rows else FRAME
    data = save(tmp_path / "data.csv", FORMS[form](as_text(frame)))
    samples = save(tmp_path / "samples.csv", FORMS[form](as_text(SAMPLES[::-1], index=False)))
    assert_clean(read_study(data, samples))


@pytest.mark.parametrize("features_in", ["rows", "columns"])
@pytest.mark.parametrize("name", ["data.TSV.GZ", "data.parquet"])
def test_a_file_read_in_many_pieces_is_the_same(tmp_path, monkeypatch, name, features_in):
    monkeypatch.setattr(spool, "PIECE_BYTES", 2000)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 5000)
    values = np.random.default_rng(1).normal(size=(60, 45))
    frame = pd.DataFrame(values).add_prefix("g").add_prefix("s", axis=0)
    frame = frame.T if features_in == "rows" else frame
    if name.endswith("parquet"):
        frame.to_parquet(tmp_path / name)
    else:
        (tmp_path / name).write_bytes(gzip.compress(as_text(frame, sep="\t").encode()))
    features = pickle.loads(pickle.dumps(read_features(tmp_path / name, features_in=features_in)))
    assert_array_equal(np.hstack([features.block(i, i + 7) for i in range(0, 45, 7)]), values)
    assert_array_equal(features.take([44, 3, 20]), values[:, [44, 3, 20]])
    assert (features.names[44], features.sample_ids[59]) == ("g44", "s59")


def test_columns_that_describe_genes_are_left_out_with_a_note(tmp_path, samples):
    frame = FRAME.T.assign(chromosome=["1", "X", "2", "2", "Y"])
    study = read_study(save(tmp_path / "data.csv", as_text(frame)), samples)
    assert_clean(study)
    assert "'chromosome'" in study.notes[0]


@pytest.mark.parametrize("frame", [FRAME, FRAME.T.rename_axis("gene")])
def test_the_names_may_be_in_the_last_column(tmp_path, samples, frame):
    text = lines(lambda line: ",".join(line.split(",", 1)[::-1]))(as_text(frame))
    assert_clean(read_study(save(tmp_path / "data.csv", text), samples))


def test_one_table_may_hold_the_features_and_the_phenotype(tmp_path):
    data = save(tmp_path / "data.csv", "a,b,y,kind\n1,2,3,u\n4,5,6,v\n7,8,9,u\n")
    study = read_study(data, variables=["y"])
    assert study.features.names.tolist() == ["a", "b"]
    assert_array_equal(study.features.block(0, 2), [[1, 2], [4, 5], [7, 8]])
    assert study.column("y").tolist() == [3, 6, 9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(str(VALUES[3, 1]), "#DIV/0!"), "'#DIV/0!' in row 'NA'.*'=A1'"),
        (lambda text: text.replace(str(VALUES[3, 1]), '"1,234"'), "'1,234'.*thousands"),
        (lambda text: text[:-20], "that starts 'é.*cut short"),
        (lambda text: text.replace("002,", "002,1,"), "has 7 cells, but the others have 6"),
        (lambda text: text.split("\n")[0], "no rows of data"),
        (lambda text: "", "is empty"),
        (lambda text: text + "Total,1,2,3,4,5\n", "ends in a row named 'Total'"),
        (lambda text: text + "Mean,1,2,3,4,5\nSD,1,1,1,1,1\n", "ends in a row named 'Mean'"),
        (lambda text: text.replace("002,", '"002,').replace("010,", '010",'), "stray quote"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, samples, change, message):
    with pytest.raises(ValueError, match=message):
        read_study(save(tmp_path / "data.csv", change(as_text(FRAME))), samples)


@pytest.mark.parametrize("other", ["1,5;2,25", "987;12"])
def test_a_point_that_may_group_thousands_is_not_guessed_at(tmp_path, other):
    data = save(tmp_path / "data.csv", f"id;a;b\ns;{other}\nt;1.234;3\n")
    with pytest.raises(ValueError, match=r"'1\.234' in row 't'"):
        read_features(data, features_in="columns")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, samples, encoding):
    (tmp_path / "data.csv").write_bytes(as_text(FRAME).encode(encoding))
    with pytest.raises(ValueError, match="not UTF-8"):
        read_study(tmp_path / "data.csv", samples)


@pytest.mark.parametrize("genes_in_rows", [False, True])
@pytest.mark.parametrize("unnamed", ["", False, "Unnamed: 0"])
def test_row_numbers_never_pair_the_samples(tmp_path, genes_in_rows, unnamed):
    frame = (FRAME.T.rename_axis("name") if genes_in_rows else FRAME).reset_index()
    data = save(tmp_path / "data.csv", as_text(frame, index_label=unnamed))
    samples = save(tmp_path / "samples.csv", as_text(SAMPLES[::-1].reset_index(drop=True)))
    assert_clean(read_study(data, samples))


def test_distinct_text_after_row_numbers_names_the_rows(tmp_path):
    data = save(tmp_path / "data.csv", ",patient,a\n1,p,5\n2,q,6\n3,r,7\n")
    samples = save(tmp_path / "samples.csv", ",patient,y\n1,r,7\n2,p,5\n3,q,6\n")
    assert read_study(data, samples).column("y").tolist() == [5, 6, 7]


def test_quoted_cells_keep_their_separators_and_line_ends(tmp_path):
    cells = ["a,b", 'say "x",', "one\ntwo", ",", "", "5' end"]
    frame = pd.DataFrame({"id": list("pqrstu"), "text": cells, "empty": "", "y": range(6)})
    table = read_metadata(save(tmp_path / "d.csv", as_text(frame, index=False)))
    assert table.frame["text"].tolist() == cells
    assert table.frame["empty"].tolist() == [""] * 6
    with pytest.raises(ValueError, match="starts 'v,1' has 2 cells"):
        read_metadata(save(tmp_path / "d.csv", as_text(frame, index=False) + "v,1\nw,,,2\n"))


def test_no_chunk_of_text_ends_within_a_cell(tmp_path, monkeypatch):
    remarks = ["one\ntwo\nthree" if i % 5 == 0 else "none" for i in range(60)]
    frame = pd.DataFrame({"id": range(60), "remark": remarks, "y": 1})
    monkeypatch.setattr(spool, "PIECE_BYTES", 4)
    table = read_metadata(save(tmp_path / "d.csv", as_text(frame, index=False)))
    assert table.frame["remark"].tolist() == remarks


@pytest.mark.parametrize("last", ["late\n", "\nlate", "late\n,"])
def test_a_quote_on_a_line_of_its_own_is_no_blank_row(tmp_path, last):
    frame = pd.DataFrame({"id": list("pqrstu"), "y": range(6), "remark": [last, *"abcde"]})
    table = read_metadata(save(tmp_path / "d.csv", as_text(frame, index=False)))
    assert table.frame["remark"].tolist() == frame["remark"].tolist()


def test_a_short_row_is_named_whatever_the_cells_above_it_hold(tmp_path):
    text = 'id,y,remark\np,1,"a\nb"\nq,2,a\x1eb\nr,3\ns,4,c\nt,5,d\nu,6,e\nv,7,f\n'
    with pytest.raises(ValueError, match="starts 'r,3' has 2 cells"):
        read_metadata(save(tmp_path / "d.csv", text))


def test_a_remark_of_several_lines_is_one_cell(tmp_path):
    data = save(
        tmp_path / "data.csv", 'id,a,b,remark\np,1,2,\nq,3,4,"late,\nredone"\nr,5,6,\ns,7,8,\n'
    )
    assert read_features(data, features_in="columns").sample_ids.tolist() == list("pqrs")


@pytest.mark.parametrize(
    ("text", "features_in", "note"),
    [
        ("gene,p,q\nunits,-,-\na,1,2\nb,3,4\n", "rows", "with no values: 'units'"),
        ("gene,p,q\n,1,1\na,1,2\nb,3,4\n", "rows", "with no name: 'number 1'"),
        ("id,a,Total\np,1,1\nq,2,2\n", "columns", "like a total: 'Total'"),
        ("0.5,1.5\n1,2\n3,4\n", "columns", "features of data.csv look like data"),
        ("p,q\n0.5,2\n1.5,4\n", "rows", "features of data.csv look like data"),
        ("a,0.5,2\nb,1.5,4\nc,1,1\n", "rows", "samples of data.csv look like data"),
    ],
)
def test_features_that_may_be_something_else_are_noted(tmp_path, text, features_in, note):
    (found,) = read_study(save(tmp_path / "data.csv", text), features_in=features_in).notes
    assert note in found


def test_stored_categories_and_dates_are_read_as_text_would_be(tmp_path):
    columns = {
        "arm": pd.Categorical(["a", "nan", "b"] * 4),
        "age": pd.Categorical(np.arange(12).astype(str)),
    }
    days = pd.date_range("2020", periods=12)
    pd.DataFrame({**columns, "day": days.date}).to_parquet(tmp_path / "samples.parquet")
    table = read_metadata(tmp_path / "samples.parquet")
    assert table.column("arm").isna().tolist() == [False, True, False] * 4
    assert table.column("day").tolist() == days.tolist()
    with pytest.raises(ValueError, match="different for most samples"):
        table.column("age")


def test_a_label_named_average_is_not_a_closing_row(tmp_path):
    table = read_metadata(save(tmp_path / "d.csv", "grade,y\naverage,1\ngood,2\naverage,3\n"))
    assert table.column("y").tolist() == [1, 2, 3]


def test_numbers_name_features_in_rows_whatever_follows(tmp_path):
    data = save(tmp_path / "d.csv", "entrez,name,p,q\n7,a,1,2\n9,b,3,4\n")
    features = read_features(data, features_in="rows")
    assert (features.names.tolist(), features.sample_ids.tolist()) == (["7", "9"], ["p", "q"])


@pytest.mark.parametrize("features_in", [None, "columns"])
def test_files_that_share_only_row_numbers_are_not_paired(tmp_path, features_in):
    data = save(tmp_path / "data.csv", ",patient,a\n1,101,5\n2,102,6\n3,103,7\n")
    samples = save(tmp_path / "samples.csv", ",patient,y\n1,103,7\n2,101,5\n3,102,6\n")
    with pytest.raises(ValueError, match="only in their row numbers"):
        read_study(data, samples, features_in=features_in)
    for path in (data, samples):
        save(path, path.read_text().replace("patient", "sample_id"))
    assert read_study(data, samples).column("y").tolist() == [5, 6, 7]
