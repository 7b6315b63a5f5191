import pkgutil
from dataclasses import is_dataclass, replace
from importlib import import_module
from importlib.resources import files

import numpy as np
import pytest

import gpudep
from gpudep import primitives
from gpudep.primitives import dispatch
from gpudep.primitives.cuda import launcher
from gpudep.primitives.level_correlations import level_correlations
from gpudep.primitives.permuted_regions import permuted_maxima
from gpudep.runtime.arrays import to_numpy
from tests.primitives import cases

for found in pkgutil.iter_modules(primitives.__path__, "gpudep.primitives."):
    import_module(found.name)
KERNEL_FILES = sorted(
    path.name for path in files("gpudep.primitives.cuda").iterdir() if path.name.endswith(".cu")
)


def moved(value, put):
    if is_dataclass(value):
        return replace(value, points=put(value.points))
    if isinstance(value, tuple):
        parts = [moved(part, put) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return put(value.copy()) if isinstance(value, np.ndarray) else value


def assert_same(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    actual, expected = to_numpy(actual), np.asarray(expected)
    size = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    slack = 1e-12 * size if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=slack, strict=True)


# `first_pass` gives bounds, which differ between bodies. The tests of MGC hold each to SciPy.
RETURN_FUNCTIONS = {"first_pass", "permuted_maxima"}


@pytest.mark.parametrize("name", sorted(dispatch.registered.keys() - RETURN_FUNCTIONS))
def test_every_body_matches_its_definition(name, backend):
    if backend.name == "numpy":
        pytest.skip("the definition in NumPy is the reference")
    definition = dispatch.registered[name]
    primitive = getattr(import_module(definition.__module__), name)
    for args in getattr(cases, name)(np.random.default_rng(0)):
        with gpudep.array_api_only():
            expected = definition(*moved(args, np.asarray))
        assert_same(primitive(*moved(args, backend)), expected)


def test_permuted_maxima_match_their_definition(backend):
    if backend.name == "numpy":
        pytest.skip("the definition in NumPy is the reference")
    for matrices, (index, keep_maps) in cases.permuted_maxima(np.random.default_rng(0)):
        maxima = permuted_maxima(*moved(matrices, backend))
        for batch in (index, index[::-1].copy()):  # the second finds what the first left behind
            with gpudep.array_api_only():
                expected = permuted_maxima(*matrices)(batch, keep_maps)
            assert_same(maxima(backend(batch), keep_maps), expected)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("file", KERNEL_FILES)
def test_nvrtc_compiles_every_kernel(file, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(launcher.source(file).encode(), file.encode(), 0, [], [])
    options = [option.encode() for option in (*launcher.OPTIONS, f"-arch={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


@pytest.mark.parametrize("kernel", [False, True])
def test_long_features_in_several_pieces_get_the_cpus_correlations(kernel, stand_in, monkeypatch):
    """The definition is too slow at a size where the CUDA bodies split their work."""
    monkeypatch.setattr("gpudep.primitives.cuda.level_correlations.MOST_CELLS", 1 << 14)
    g, n = np.random.default_rng(0), 1100
    strata = np.arange(n, dtype=np.int32) // 400
    index = cases._permutations_within(g, strata)
    for gaps, count in ((0, 1), (0.1, 1), (0.1, 6)):
        x = cases._compared(cases._features(g, n, gaps), kernel)
        args = x, cases._compared(g.standard_t(3, (count, n)), kernel), strata, 3, index
        found = to_numpy(level_correlations(*moved(args, stand_in.asarray)))
        np.testing.assert_allclose(found, level_correlations(*args), rtol=0, atol=1e-11)
