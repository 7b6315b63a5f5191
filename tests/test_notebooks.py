"""Every notebook runs. GPUDEP_QUICK makes the long ones use fewer samples or replicates."""

from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def figures(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_the_figures_saved_in_it(path, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUDEP_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    saved = figures(notebook)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    assert figures(notebook) == saved > 0
