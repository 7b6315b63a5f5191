"""Plots of screens. A single test's result draws itself with `plot()`."""

from gpudep.plots.screening import manhattan, qq, top_hits

__all__ = ["manhattan", "qq", "top_hits"]
