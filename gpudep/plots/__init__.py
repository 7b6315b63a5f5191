"""Plots of screens. A single test's result draws itself with `plot()`."""

from gpudep.plots.network import heat_map
from gpudep.plots.screening import manhattan, qq, top_hits
from gpudep.plots.shapes import feature

__all__ = ["feature", "heat_map", "manhattan", "qq", "top_hits"]
