"""From a screen's labels to one comparison for each group: with the rest, or with a reference."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import mostly_distinct
from gpudep.inputs.wording import listing, not_found
from gpudep.nulls.resampling import check_design
from gpudep.runtime.groups import Codes
from gpudep.screening.design.parts import Part, part_of
from gpudep.screening.design.study import Request, Study, study_of


@dataclass(frozen=True)
class Groups:
    study: Study
    names: list[Any]  # in the order of the categories, or else sorted
    codes: Codes  # (n,) each sample's place among the names
    reference: int | None

    @classmethod
    def of(cls, data: Any, labels: Any, reference: Any, request: Request) -> "Groups":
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
        order = label_order(
            study.label_names, data.obs[labels] if isinstance(labels, str) else labels
        )
        names = study.label_names[order].tolist()
        codes = np.argsort(order)[study.y.values[:, 0].astype(np.intp)]
        if reference is None:
            return cls(study, names, codes, None)
        texts = [str(name) for name in names]
        if reference not in names and str(reference) not in texts:
            raise ValueError(not_found("group", str(reference), texts, "labels"))
        place = names.index(reference) if reference in names else texts.index(str(reference))
        return cls(study, names, codes, place)

    @property
    def compared(self) -> list[int]:
        return [group for group in range(len(self.names)) if group != self.reference]

    def rows(self, group: int) -> Codes:
        """The samples of one comparison."""
        if self.reference is None:
            return np.arange(len(self.codes))
        return np.flatnonzero((self.codes == group) | (self.codes == self.reference))

    def part(self, group: int) -> Part | str:
        """The screen of a group against the other samples, or why there is none."""
        inside = self.codes == group
        study = replace(
            self.study,
            y=replace(self.study.y, name="the group", values=inside[:, None].astype(np.float64)),
            label_names=np.array([False, True]),
            positive_label=1,
        )
        if self.reference is not None:
            study = study.on_samples(self.rows(group))
        size = study.features.n_samples
        if not 1 < inside.sum() < size - 1 or size < named_test(study.test).fewest_samples:
            return "there are too few samples"
        try:
            check_design(study.y, study.strata, study.units)
            return part_of(study, np.arange(len(study.names)))
        except ValueError as error:
            return str(error)

    def untested(self, reasons: dict[int, str]) -> list[str]:
        """Warn of the groups that have no test, and return the same as notes."""
        notes = []
        for reason in dict.fromkeys(reasons.values()):
            names = [self.names[group] for group in reasons if reasons[group] == reason]
            notes.append(f"{listing(names)} cannot be tested: {reason}.")
        if len(reasons) == len(self.compared):
            raise ValueError(" ".join(notes))
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return notes


def label_order(names: Any, labels: Any) -> Codes:
    """Of the names: that of the categories that `labels` has, or else sorted."""
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    if categories is not None:
        return np.argsort(categories.get_indexer(names))
    numbers = all(isinstance(name, int | float) for name in names)
    return np.argsort(names.astype(float if numbers else str))
