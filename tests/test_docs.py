"""Every Python example in the docs and in the public docstrings runs."""

import doctest
import re
from pathlib import Path

import matplotlib
import pytest

import gpudep

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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
@with_examples(PAGES)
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
@with_examples(sorted(ROOT.glob("docs/recipes/*.md")))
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", gpudep.__all__)
def test_a_docstrings_examples_give_what_they_show(name):
    public = getattr(gpudep, name)
    assert public.__doc__
    examples = doctest.DocTestParser().get_doctest(public.__doc__, {}, name, None, None)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed == 0
