"""What a user should know about a design before trusting an empty or a full table."""

import math

import numpy as np

from gpudep.screening.design.parts import Part

MOST_CODES = 20
HOPELESS_SHARE = 0.1  # of the features, that would all need the smallest p-value there is


def cautions(part: Part, n_tests: int, fdr: float | None) -> list[str]:
    found = []
    values = np.unique(part.y.values)
    one_number = not part.y.labels and part.y.values.shape[1] == 1
    consecutive = values[0] in (0, 1) and (np.diff(values) == 1).all()
    few = 3 <= len(values) <= min(MOST_CODES, len(part.y.values) / 4)
    if one_number and consecutive and few:
        found.append(
            f"y holds only the whole numbers {values[0]:.0f} to {values[-1]:.0f}, which were read "
            "as quantities. If they are codes of labels, pass them as a Categorical, or use "
            "--labels on the command line."
        )
    least = math.exp(part.least_log_p)
    if fdr is not None and len(values) > 1 and least > fdr * max(HOPELESS_SHARE, 1 / n_tests):
        outcome = f"nothing is significant unless {least / fdr:.0%} of the features reach it"
        if least > fdr:
            outcome = "nothing can be significant"
        found.append(
            f"This design has too few arrangements of y: no p-value can be below {least:.2g}, so "
            f"{outcome}. It needs more {'samples' if part.study.units is None else 'units'}."
        )
    return found
