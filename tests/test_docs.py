"""Every Python example in the docs and in the public docstrings runs."""

import doctest
import re
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.screening.engine.records import Status

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
RECIPES = sorted(ROOT.glob("docs/recipes/*.md"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def with_examples(pages):
    found = [page for page in pages if EXAMPLE.search(page.read_text("utf-8"))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def run_examples(page):
    names = {"__name__": "example"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), names)
    return names


@pytest.mark.slow
@with_examples([page for page in PAGES if page not in RECIPES])
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


FINDINGS = {
    "association": lambda names: 0.9 < names["table"].attrs["inflation"] < 1.1,
    "crispr": lambda names: (names["own"]["log2_fold_change"] < 0).sum() == 9,
    "donors": lambda names: names["by_guide"].loc["STAT1", "significant"],
    "eqtl": lambda names: (names["genes"]["phenotype_qvalue"] <= 0.05).sum() > 225,
    "markers": lambda names: names["best"]["NK"] in ("NKG7", "GNLY"),
    "network": lambda names: {*names["edges"].iloc[0][["feature", "other"]]} == {"erk", "akt"},
    "selection": lambda names: names["model"].score(names["variable"], names["tissue"]) > 0.9,
}


@pytest.mark.slow
@with_examples(RECIPES)
def test_a_recipe_goes_from_files_to_its_figure(page, shared_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(shared_data)
    assert FINDINGS[page.stem](run_examples(page))
    assert Path(f"{page.stem}.png").exists()


def test_the_reference_has_every_public_name():
    reference = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = set(re.findall(r"^::: gpudep\.(.+)", reference, re.MULTILINE))
    inner = [
        f"{package}.{name}"
        for package in ("io", "plots")
        for name in getattr(gpudep, package).__all__
    ]
    assert listed == {*gpudep.__all__, *inner, "datasets"}


def test_the_reference_has_every_table_of_rules():
    page = (ROOT / "docs/reference/rules.md").read_text("utf-8")
    for module in ROOT.glob("gpudep/planning/*.py"):
        for table in re.findall(r"^(\w+): tuple\[Rule", module.read_text("utf-8"), re.MULTILINE):
            assert f"<!-- rules {module.stem}.{table} " in page
    built = runpy.run_path(ROOT / "docs/hooks.py")["on_page_markdown"](page)
    assert "<!--" not in built and '| `"orbit-permutation"` |' in built


def every_table():
    """Small tables with every optional column, under the reference's headings for them."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.poisson(3, (60, 3)), columns=["a", "b", "c"])
    y = pd.DataFrame({"d": rng.normal(size=60)})
    labels = np.repeat(["u", "v"], 30)
    places = pd.DataFrame({"chromosome": "1", "position": range(1, 5)}, index=[*x, *y])
    yield ["screen"], gpudep.screen(x, labels, units=np.arange(60) // 2)
    yield ["screen"], gpudep.screen(x, y, groups={"set": ["a", "b"]})
    yield ["screen"], gpudep.screen(x, y, test="mgc")
    yield ["screen", "markers"], gpudep.markers(x, labels)
    yield ["screen_many"], gpudep.screen_many(x, y, window=10, positions=places)
    yield ["pairwise"], gpudep.pairwise(x, top_k=2)
    yield ["screen_many", "pairwise"], gpudep.pairwise(x, fdr=0.05)
    yield ["energy_distances"], gpudep.energy_distances(x, labels, reference="u")


@pytest.mark.slow
def test_the_reference_has_every_column():
    page = (ROOT / "docs/reference/columns.md").read_text("utf-8")
    sections = {text.split("`")[0]: text for text in page.split("\n## `")}
    for headings, table in every_table():
        described = "".join(sections[heading] for heading in headings)
        for name in [*table.columns, *table.attrs]:
            assert f"`{name}`" in described, headings
    for status in set(Status) - {Status.UNSEEN}:
        assert f"`{status.name.lower().replace('_', ' ')}`" in sections["screen"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", gpudep.__all__)
def test_a_docstrings_examples_give_what_they_show(name):
    public = getattr(gpudep, name)
    assert public.__doc__
    examples = doctest.DocTestParser().get_doctest(public.__doc__, {}, name, None, None)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed == 0
