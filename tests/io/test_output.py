import re
import subprocess
import sys
import zipfile
from xml.etree.ElementTree import fromstring

import numpy as np
import pandas as pd
import pytest

from gpudep.io import write_table

NAMES = ["=A1", "NA", "007", "MARCH1", "dup", "dup", 'a,"b"', "-2+3", "-"]
TABLE = pd.DataFrame(
    {"statistic": [-0.1, np.nan, 1e-300, *np.arange(6) / 7], "significant": True},
    index=pd.Index(NAMES, name="feature"),
)


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.csv.gz"])
def test_text_keeps_every_digit_and_defuses_formulas(tmp_path, name):
    write_table(TABLE, tmp_path / name)
    read = pd.read_csv(
        tmp_path / name,
        sep="\t" if "TSV" in name else ",",
        dtype={"feature": str},
        keep_default_na=False,
        na_values=[""],
        float_precision="round_trip",
    )
    expected = TABLE.rename({"=A1": "'=A1", "-2+3": "'-2+3"}).reset_index()
    pd.testing.assert_frame_equal(read, expected, check_exact=True)


def test_parquet_keeps_text_exactly(tmp_path):
    write_table(TABLE, tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), TABLE.reset_index())


def test_a_workbook_holds_names_as_text(tmp_path):
    write_table(TABLE, tmp_path / "t.xlsx")
    with zipfile.ZipFile(tmp_path / "t.xlsx") as book:
        strings = re.findall("<t>(.*?)</t>", book.read("xl/sharedStrings.xml").decode())
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")
    assert set(NAMES) <= set(strings)


@pytest.mark.parametrize("name", ["{=1+1}", "=1+1", "mailto:a", "007", "<r>a&b</r>"])
def test_no_name_or_heading_is_taken_for_anything_but_text(name, tmp_path):
    write_table(pd.DataFrame({name: [1.5]}, index=[name]), tmp_path / "t.xlsx")
    with zipfile.ZipFile(tmp_path / "t.xlsx") as book:
        strings = ["".join(s.itertext()) for s in fromstring(book.read("xl/sharedStrings.xml"))]
        sheet = fromstring(book.read("xl/worksheets/sheet1.xml"))
    cells = sheet.findall(".//{*}c[@t='s']/{*}v")
    assert [strings[int(cell.text)] for cell in cells] == ["feature", name, name]
    assert sheet.find(".//{*}hyperlink") is None


WRITER = """
import os, resource, signal, sys, numpy, pandas
from gpudep.io import write_table
table = pandas.DataFrame({"a": numpy.random.default_rng(0).random(5_000)})
os.chdir(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for name in sys.argv[2:]:
    try:
        write_table(table, name)
    except OSError as error:
        print(error.filename, flush=True)
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
os.unlink = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
write_table(table, "t.csv")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="uses a limit on file size")
def test_a_write_that_runs_out_of_room_or_is_killed_leaves_the_old_file(tmp_path):
    names = ["t.csv", "t.csv.gz", "t.parquet", "t.xlsx"]
    for name in names:
        (tmp_path / name).write_text("old")
    command = [sys.executable, "-B", "-c", WRITER, tmp_path, *names]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.stdout.split(), run.stderr, run.returncode) == (names, "", -9)
    assert {(tmp_path / name).read_text() for name in names} == {"old"}
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    write_table(TABLE, tmp_path / "t.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == names


@pytest.mark.parametrize("rows", [0, 2500])
def test_a_table_written_in_pieces_has_one_header_and_every_row(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("gpudep.io.output.CELLS_AT_ONCE", 1)
    write_table(pd.DataFrame({"a": range(rows)}), tmp_path / "a.csv.gz")
    assert pd.read_csv(tmp_path / "a.csv.gz")["a"].tolist() == list(range(rows))
