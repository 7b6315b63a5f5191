"""Plots of screens. A single test's result draws itself with `plot()`."""

from gpudep.plots.screening import manhattan, qq, top_hits
from gpudep.plots.shapes import feature

__all__ = ["feature", "manhattan", "qq", "top_hits"]
