"""gpudep info"""

import platform
from argparse import Namespace
from importlib.metadata import PackageNotFoundError, version

from gpudep import __version__
from gpudep.cli.printing import show
from gpudep.runtime.devices import cuda_problem
from gpudep.runtime.threads import usable_cores

REQUIRED = ("numpy", "scipy", "numba", "array-api-compat")
EXTRAS = {
    "screen": ("pandas",),
    "io": ("anndata", "bed-reader", "h5py", "hdf5plugin", "pgenlib", "pyarrow", "xlsxwriter"),
    "plot": ("matplotlib",),
    "dask": ("dask", "distributed"),
}


def run(options: Namespace) -> None:
    rows = [
        ("gpudep", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        ("libraries", _versions(REQUIRED)),
    ]
    for extra, packages in EXTRAS.items():
        try:
            rows.append((f"{extra} extra", _versions(packages)))
        except PackageNotFoundError as missing:
            advice = f'run pip install ".[{extra}]" in a clone of gpudep'
            rows.append((f"{extra} extra", f"{missing.name} is not installed: {advice}"))
    rows.append(("cpu", f"{usable_cores()} usable cores"))
    problem = cuda_problem()
    show([*rows, *([("cuda", f"unavailable: {problem}")] if problem else _gpus())])


def _versions(packages: tuple[str, ...]) -> str:
    return ", ".join(f"{name} {version(name)}" for name in packages)


def _gpus() -> list[tuple[str, str]]:
    import cupy

    runtime = cupy.cuda.runtime
    runs, drives = (
        f"{code // 1000}.{code % 1000 // 10}"
        for code in (runtime.runtimeGetVersion(), runtime.driverGetVersion())
    )
    rows = [("cuda", f"CuPy {cupy.__version__}, CUDA {runs}, driver for CUDA {drives}")]
    for number in range(runtime.getDeviceCount()):
        gpu = runtime.getDeviceProperties(number)
        size = gpu["totalGlobalMem"] / 2**30
        capability = f"{gpu['major']}.{gpu['minor']}"
        about = f"{gpu['name'].decode()}, {size:.0f} GiB, compute capability {capability}"
        problem = cuda_problem(number)
        rows.append((f"cuda:{number}", f"{about}, unavailable: {problem}" if problem else about))
    return rows
