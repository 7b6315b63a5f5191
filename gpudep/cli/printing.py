"""Summaries, as the terminal and the report both show them."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

Facts: TypeAlias = list[tuple[str, str]]

TOP_COLUMNS = (
    "chromosome",
    "position",
    "statistic",
    "effect",
    "log2_fold_change",
    "direction",
    "pvalue",
    "qvalue",
    "n",
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_of(features: Any) -> str:
    return f"{counted(features.n_features, 'feature')} in {counted(features.n_samples, 'sample')}"


def data_fact(path: object, features: Any) -> tuple[str, str]:
    return "data", f"{path}: {size_of(features)}"


def filter_facts(removed: Mapping[str, int]) -> Facts:
    flags = {"regions": "region"}
    counts = [
        f"{n:,} by --{flags.get(name, name).replace('_', '-')}" for name, n in removed.items()
    ]
    return [("filtered", ", ".join(counts))] if counts else []


def note_facts(notes: Iterable[str]) -> Facts:
    return [("note", note) for note in notes]


def at_level(fdr: float) -> str:
    return f"at a false discovery rate of {100 * fdr:g}%"


def show(facts: Facts) -> None:
    width = max(len("covariates"), *(len(name) for name, _ in facts))  # so that all parts line up
    for name, text in facts:
        print(f"{name:<{width}}  {text}", flush=True)


def show_found(table: Any, facts: Facts) -> None:
    """The facts, between what the table says of its filters and its notes."""
    show(filter_facts(table.attrs["filtered"]) + facts + note_facts(table.attrs["notes"]))


def show_top(table: Any) -> None:
    from gpudep.plots.screening import strongest

    show_rows(readable(strongest(table, 10)))


def show_rows(table: Any) -> None:
    if len(table):
        print(f"\n{table.to_string(index=False, float_format='{:.3g}'.format)}", flush=True)


def readable(table: Any) -> Any:
    """A screen's rows as short text, with p-values that go on below the smallest float."""
    shown = table[[name for name in TOP_COLUMNS if name in table and table[name].notna().any()]]
    shown = shown.astype(object).map(_cell)
    if "pvalue" in shown:
        shown["pvalue"] = [_pvalue(value) for value in table["neg_log10_p"]]
        shown["qvalue"] = np.where(table["qvalue"] < 1e-300, "<1e-300", shown["qvalue"])
    names = [name or "feature" for name in table.index.names]
    return shown.reset_index(names=names, allow_duplicates=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.3g}"
    return str(value)


def _pvalue(neg_log10: float) -> str:
    if not 300 < neg_log10 < float("inf"):
        return _cell(10**-neg_log10)
    exponent, fraction = divmod(-neg_log10, 1)
    return f"{min(10**fraction, 9.9):.2g}e{exponent:.0f}"
