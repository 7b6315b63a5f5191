import numpy as np
import pytest

numba = pytest.importorskip("numba")

from gpudep.primitives.cpu import simd, simd_integers  # noqa: E402


@pytest.mark.parametrize("by_lane", [False, True])
def test_every_processor_converts_integers_alike(by_lane, monkeypatch):
    monkeypatch.setattr(simd_integers, "_converts_by_lane", lambda _: by_lane)

    @numba.njit
    def convert(integers, floats):
        for at in range(0, len(integers), 8):
            simd.store(floats, at, simd_integers.to_floats(simd_integers.load(integers, at)))

    g = np.random.default_rng(0)
    integers = g.integers(-(2**63), 2**63, 4000) >> g.integers(64, size=4000)
    integers[:8] = 0, -1, 2**31, -(2**31), 2**32, 2**53 + 1, -(2**63), 2**63 - 1024
    floats = np.empty(4000)
    convert(integers, floats)
    np.testing.assert_array_equal(floats, integers.astype(float))
