"""Files after public bug reports and format manuals, with the tables that they should give."""

import shlex
from pathlib import Path

import pandas as pd
import pytest

CASES = sorted((Path(__file__).parents[3] / "shared" / "files").glob("*/command"))
NEEDS = {"plink2_pgen": "pgenlib", "h5ad_with_zstd": "hdf5plugin"}


@pytest.mark.parametrize("folder", [case.parent for case in CASES], ids=lambda path: path.name)
def test_the_command_gives_the_expected_columns(run, tmp_path, monkeypatch, folder):
    pytest.importorskip(NEEDS.get(folder.name, "pyarrow"))
    words = shlex.split((folder / "command").read_text(), comments=True)
    monkeypatch.chdir(folder)
    done = run("", *words[1:], "--out", tmp_path / "out.csv")
    assert done.code == 0, done.err
    expected = pd.read_csv(folder / "expected.csv", index_col=0)
    table = pd.read_csv(tmp_path / "out.csv", index_col=0)[expected.columns]
    pd.testing.assert_frame_equal(table, expected, check_names=False, check_dtype=False, atol=1e-9)
