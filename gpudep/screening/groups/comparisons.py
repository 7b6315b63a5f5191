"""From a screen's labels to one comparison for each group: with the rest, or with a reference."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import mostly_distinct
from gpudep.inputs.wording import listing, not_found
from gpudep.nulls.resampling import RandomSource, check_design, draw_seed
from gpudep.runtime import threads
from gpudep.runtime.groups import Codes
from gpudep.screening.design.parts import Part, part_of
from gpudep.screening.design.request import Request, study_of
from gpudep.screening.design.study import Study
from gpudep.screening.table import category_names

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Comparisons:
    """A group is known by its place among the `names`."""

    study: Study  # of all groups together
    names: list[Any]  # in the order of the categories, or else sorted
    codes: Codes  # (n,) each sample's group
    reference: int | None

    @property
    def compared(self) -> list[int]:
        return [group for group in range(len(self.names)) if group != self.reference]

    @property
    def against(self) -> str:
        return "rest" if self.reference is None else str(self.names[self.reference])

    def index(self, groups: Any = slice(None)) -> Any:
        """The names of some groups, for a table."""
        return category_names(np.array(self.names, dtype=object)[groups])

    def each(
        self, task: Callable[[int, Part], Outcome], groups: list[int], label: str | None = None
    ) -> tuple[dict[int, Outcome], dict[int, str]]:
        """`task(group, its screen)` of each group that can be tested, and why the others cannot."""
        outcomes = {}
        reasons = {}

        def run(group: int) -> None:
            try:
                part = self._screen(group)
            except ValueError as error:
                reasons[group] = str(error)
            else:
                outcomes[group] = task(group, part)

        with threads.serial_blas():
            threads.spread(run, groups, label)
        return dict(sorted(outcomes.items())), dict(sorted(reasons.items()))

    def _screen(self, group: int) -> Part:
        inside = self.codes == group
        study = replace(
            self.study,
            y=replace(self.study.y, name="the group", values=inside[:, None].astype(np.float64)),
            label_names=np.array([False, True]),
            positive_label=1,
        )
        if self.reference is not None:
            study = study.on_samples(np.flatnonzero(inside | (self.codes == self.reference)))
        size = study.features.n_samples
        if not 1 < inside.sum() < size - 1 or size < named_test(study.test).fewest_samples:
            raise ValueError("there are too few samples")
        check_design(study.y, study.strata, study.units)
        return part_of(study, np.arange(len(study.names)))

    def warn_of_untested(self, reasons: dict[int, str]) -> list[str]:
        """Returns the warnings, as notes. It is an error if no group has a test."""
        notes = []
        for reason in dict.fromkeys(reasons.values()):
            names = [self.names[group] for group in reasons if reasons[group] == reason]
            notes.append(f"{listing(names)} cannot be tested: {reason}.")
        if len(reasons) == len(self.compared):
            raise ValueError(" ".join(notes))
        for note in notes:
            warnings.warn(note, stacklevel=4)  # at the caller of the public function
        return notes


def comparisons_of(
    data: Any, labels: Any, reference: Any, request: Request, rng: RandomSource
) -> Comparisons:
    if labels is None:
        raise TypeError("labels must give each sample's group, not None")
    study = study_of(data, labels, replace(request, metric=(request.metric, "discrete")))
    if study.label_names is None:
        raise ValueError("labels must be one column, with each sample's group")
    count = len(study.label_names)
    if count < 2 or mostly_distinct(count, study.features.n_samples):
        raise ValueError(
            "labels must put the samples into two or more groups, but has "
            f"{count:,} different values in {study.features.n_samples:,} samples"
        )
    order = label_order(study.label_names, data.obs[labels] if isinstance(labels, str) else labels)
    names = study.label_names[order].tolist()
    codes = np.argsort(order)[study.y.values[:, 0].astype(np.intp)]
    place = None if reference is None else _place_of(reference, names)
    return Comparisons(replace(study, seed=draw_seed(rng)), names, codes, place)


def _place_of(reference: Any, names: list[Any]) -> int:
    """A number may be given as text, and text as a number."""
    if reference in names:
        return names.index(reference)
    texts = [str(name) for name in names]
    if str(reference) not in texts:
        raise ValueError(not_found("group", str(reference), texts, "labels"))
    return texts.index(str(reference))


def label_order(names: Any, labels: Any) -> Codes:
    """Of the names: that of the categories that `labels` has, or else sorted."""
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    if categories is not None:
        return np.argsort(categories.get_indexer(names))
    numbers = all(isinstance(name, int | float) for name in names)
    return np.argsort(names.astype(float if numbers else str))
