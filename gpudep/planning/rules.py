"""Tables of rules, and the plan that records which of them applied.

A test has a table for its method and one for its null. The first rule that applies decides. A rule
looks at counts alone (samples, pairs, distinct values, columns) and at checks of the data, never at
the device, its memory or a clock. So one call gives one result everywhere.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Facts = TypeVar("Facts")  # what a test's rules know about the data

# What permutations cost, if all are drawn and if they stop early.
RESOLUTION = "no p-value is below 1 / (n_resamples + 1)"
EARLY_RESOLUTION = f"{RESOLUTION}, and one above 0.02 is known to about 20%"


@dataclass(frozen=True)
class Rule(Generic[Facts]):
    """One row of a table. Its text is printed by `result.explain()` and in the manual."""

    name: str  # as `result.method` or `result.null` gives it
    when: str  # the condition in words, to follow "because"
    applies: Callable[[Facts], bool] | None  # None if it has to be asked for by name
    cost: str  # what it gives up in power or resolution
    stops_early: bool = False  # whether a null ends once its p-value is plainly large


@dataclass(frozen=True)
class Choice:
    """The outcome of one table. It holds only text and flags, so results can be pickled."""

    name: str | None
    reason: str
    cost: str
    stops_early: bool = False
    passed_over: tuple[str, ...] = ()  # the earlier rules, which did not apply

    def lines(self, keyword: str) -> list[str]:
        early = ", stopping early" if self.stops_early else ""
        lines = [f"{keyword}: {self.name or 'none'}{early}, because {self.reason}."]
        if self.cost:
            lines.append(f"  Cost: {self.cost}.")
        return lines + [f"  Not {rule}." for rule in self.passed_over]


ALWAYS_EXACT = Choice("exact", "this test has no other method", "")


@dataclass(frozen=True)
class Plan:
    """How one call finds its statistic and its p-value."""

    method: Choice
    null: Choice
    facts: str = ""  # the counts that the rules looked at

    def explain(self) -> str:
        lines = [*self.method.lines("method"), *self.null.lines("null")]
        if self.facts:
            lines.append(f"data: {self.facts}.")
        return "\n".join(lines)


def choose(rules: Sequence[Rule[Facts]], facts: Facts, asked: str | None = "auto") -> Choice:
    """The first rule that applies or, unless `asked` is "auto", the first with that name."""
    if asked != "auto":
        cost = next((rule.cost for rule in rules if rule.name == asked), "")
        return Choice(asked, "it was asked for", cost)
    passed_over: list[str] = []
    for rule in rules:
        if rule.applies is None:
            continue
        if rule.applies(facts):
            return Choice(rule.name, rule.when, rule.cost, rule.stops_early, tuple(passed_over))
        passed_over.append(f"{rule.name}, which needs that {rule.when}")
    raise AssertionError("a table's last rule must always apply")


def choose_for_each(rules: Sequence[Rule[Facts]], facts: Facts) -> NDArray[np.str_]:
    """For facts that are arrays, the name of the first rule that applies to each element."""
    *conditional, last = rules
    applies = [rule.applies(facts) for rule in conditional if rule.applies]
    return np.select(applies, [rule.name for rule in conditional if rule.applies], last.name)


def always(facts: object) -> bool:
    return True


# For a statistic that has no rules of its own.
ONLY_PERMUTATION: tuple[Rule[None], ...] = (
    Rule("permutation", "it holds for any statistic", always, RESOLUTION),
)


def markdown(rules: Sequence[Rule[Facts]], heading: str) -> str:
    """A table for the manual. `heading` says what the rules' names are."""
    lines = [f"| {heading} | chosen if | cost |", "|---|---|---|"]
    for rule in rules:
        early = ", stopping early" if rule.stops_early else ""
        lines.append(f'| `"{rule.name}"`{early} | {rule.when} | {rule.cost} |')
    return "\n".join(lines)
