import numpy as np
import pytest

numba = pytest.importorskip("numba")

from numba.core.registry import cpu_target  # noqa: E402

from gpudep.primitives.cpu import lowering, simd, words  # noqa: E402


@pytest.mark.parametrize("features", [set(), {"x86"}, {"x86", "avx2"}], ids=["arm", "sse", "avx2"])
def test_every_processor_converts_and_picks_alike(features, monkeypatch):
    if "avx2" in features - lowering._features(cpu_target.target_context):
        pytest.skip("needs AVX2")
    monkeypatch.setattr(lowering, "_features", lambda _: features)

    @numba.njit
    def run(integers, lanes, floats, back, picked):
        for at in range(0, len(integers), 8):
            converted = words.to_floats(words.load(integers, at))
            simd.store(floats, at, converted)
            words.store(back, at, words.from_floats(converted))
            simd.store(picked, at, words.pick(converted, words.load(lanes, at)))

    g = np.random.default_rng(0)
    integers = g.integers(-(2**63), 2**63, 4000) >> g.integers(64, size=4000)
    integers[:8] = 0, -1, 2**31, -(2**31), 2**32, 2**53 + 1, -(2**63), 2**63 - 1024
    lanes, back, (floats, picked) = g.integers(8, size=4000), 0 * integers, np.empty((2, 4000))
    run(integers, lanes, floats, back, picked)
    np.testing.assert_array_equal(floats, integers.astype(float))
    np.testing.assert_array_equal(back, floats.astype(np.int64))
    np.testing.assert_array_equal(picked, floats[np.arange(4000) // 8 * 8 + lanes])
