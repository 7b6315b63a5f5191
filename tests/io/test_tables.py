"""Tables as people save them give the clean file's values, or a message that names the cause."""

import gzip
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpudep.inputs import spool
from gpudep.io import read_features, read_study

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
