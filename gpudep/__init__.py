"""Tests of dependence of any kind: MGC, distance correlation and HSIC, on CPU and CUDA."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Names load on first use, so that importing the package costs nothing.
_HOMES = {
    "DcorResult": "inference.results",
    "Filters": "features.filters",
    "MGCResult": "inference.results",
    "array_api_only": "primitives.dispatch",
    "dcor": "inference.distance_correlation",
    "hsic": "inference.distance_correlation",
    "induced_kernel": "geometry.bijection",
    "induced_metric": "geometry.bijection",
    "mgc": "inference.graph_correlation",
    "LaggedResult": "inference.lags",
    "PowerResult": "simulations.power",
    "joint": "inference.joint",
    "ksample": "inference.ksample",
    "lagged": "inference.lags",
    "energy_distances": "screening.groups.energy",
    "feature_scores": "screening.scores",
    "markers": "screening.groups.markers",
    "pairwise": "screening.pairs.pairwise",
    "screen": "screening.screen",
    "screen_many": "screening.pairs.many",
    "shuffled_control": "screening.screen",
    "partial_dcor": "inference.partial",
    "power": "simulations.power",
    "simulate": "simulations.relationships",
    "spectral_clustering": "clustering",
}
_SUBPACKAGES = ("datasets", "io", "plots")
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from gpudep.clustering import spectral_clustering as spectral_clustering
    from gpudep.features.filters import Filters as Filters
    from gpudep.geometry.bijection import induced_kernel as induced_kernel
    from gpudep.geometry.bijection import induced_metric as induced_metric
    from gpudep.inference.distance_correlation import dcor as dcor
    from gpudep.inference.distance_correlation import hsic as hsic
    from gpudep.inference.graph_correlation import mgc as mgc
    from gpudep.inference.joint import joint as joint
    from gpudep.inference.ksample import ksample as ksample
    from gpudep.inference.lags import LaggedResult as LaggedResult
    from gpudep.inference.lags import lagged as lagged
    from gpudep.inference.partial import partial_dcor as partial_dcor
    from gpudep.inference.results import DcorResult as DcorResult
    from gpudep.inference.results import MGCResult as MGCResult
    from gpudep.primitives.dispatch import array_api_only as array_api_only
    from gpudep.screening.groups.energy import energy_distances as energy_distances
    from gpudep.screening.groups.markers import markers as markers
    from gpudep.screening.pairs.many import screen_many as screen_many
    from gpudep.screening.pairs.pairwise import pairwise as pairwise
    from gpudep.screening.scores import feature_scores as feature_scores
    from gpudep.screening.screen import screen as screen
    from gpudep.screening.screen import shuffled_control as shuffled_control
    from gpudep.simulations.power import PowerResult as PowerResult
    from gpudep.simulations.power import power as power
    from gpudep.simulations.relationships import simulate as simulate


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"gpudep.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpudep' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gpudep.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
