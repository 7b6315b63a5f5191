"""Run in an environment that has only the wheel and its required dependencies."""

from importlib.resources import files

import gpudep

assert "site-packages" in gpudep.__file__
assert files("gpudep").joinpath("py.typed").is_file()
assert files("gpudep.primitives.cuda").joinpath("common.cuh").is_file()

x, y = gpudep.datasets.mgc_tutorial("spiral")
result = gpudep.mgc(x, y, rng=0)
assert result.optimal_scale == (7, 6), result
assert 0 < gpudep.dcor(x, y).pvalue <= 1 and 0 < gpudep.hsic(x, y).pvalue <= 1

for extra, use in (("plot", result.plot), ("screen", lambda: gpudep.screen(x[:, None], y))):
    try:
        use()
    except ImportError as error:
        assert f'pip install ".[{extra}]"' in str(error), error
    else:
        raise AssertionError(f"the {extra} extra was not needed")
print("the wheel works")
