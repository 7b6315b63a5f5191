"""Times gpudep beside its peers in one run, and prints the results as a Markdown table.

    def test_something(row):
        row("what is timed", lambda: gpudep.dcor(x, y), target="15x dcor",
            peers={"dcor": lambda: ..., "R energy": r_seconds("...", x=x, y=y)})

`--rows=FILE` stores the rows after each test, with the hardware and versions, and `tables.py` turns
that file into the same table.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from benchmarks.tables import markdown
from gpudep.runtime.atomic import replacing
from gpudep.runtime.devices import cuda_problem

ROWS = []
PACKAGES = (
    "numpy",
    "scipy",
    "numba",
    "dcor",
    "hyppo",
    "pted",
    "causal-learn",
    "cupy-cuda12x",
    "cupy-cuda13x",
)


def best_seconds(call, budget=1.0):
    """The fastest of the calls that fit in `budget` seconds. A longer call is timed once."""
    times, started = [], time.perf_counter()
    while len(times) < 50 and (not times or time.perf_counter() - started < budget):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def r_seconds(expression, **arrays):
    """The best time of an R expression on the named matrices, or None without R (see RSCRIPT)."""
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    if rscript is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for name, array in arrays.items():
            np.asarray(array, dtype=float).T.tofile(Path(folder, name))
            lines.append(
                f"{name} <- matrix(readBin('{name}', 'double', {array.size}), {len(array)})"
            )
        lines.append(f"cat(min(replicate(2, system.time({expression})[['elapsed']])))")
        command = [rscript, "-e", "; ".join(lines)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])


def in_new_process(setup, call, **environment):
    """(seconds, peak resident megabytes) of the code `call`, after `setup`, in a new Python."""
    program = (
        f"import time\n{textwrap.dedent(setup)}\n_start = time.perf_counter()\n"
        f"{textwrap.dedent(call)}\n_seconds = time.perf_counter() - _start\n"
        "_peak = [l.split()[1] for l in open('/proc/self/status') if l.startswith('VmHWM')][0]\n"
        "print([_seconds, int(_peak) * 1024 / 1e6])"
    )
    command, env = [sys.executable, "-c", program], os.environ | environment
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True)
    return tuple(json.loads(done.stdout.splitlines()[-1]))


@pytest.fixture
def row(benchmark):
    """Record one row per test.

    `ours` is a call, which is warmed up and repeated `rounds` times (once, with no warm-up, if
    `rounds` is 1), or seconds already measured. Each peer is a call, seconds, or None if absent.
    `notes`, such as `megabytes=`, become columns.
    """

    def record(work, ours, *, peers=None, target="", rounds=3, **notes):
        if callable(ours):
            benchmark.pedantic(ours, rounds=rounds, warmup_rounds=int(rounds > 1))
            ours = benchmark.stats["min"]
        else:
            benchmark.pedantic(lambda: None, rounds=1)
        found = {k: best_seconds(v) if callable(v) else v for k, v in (peers or {}).items()}
        found = {name: seconds for name, seconds in found.items() if seconds is not None}
        benchmark.extra_info.update(work=work, seconds=ours, peers=found, target=target, **notes)
        ROWS.append(benchmark.extra_info)
        return ours

    return record


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (problem := cuda_problem()):
        pytest.skip(problem)


def pytest_addoption(parser):
    parser.addoption("--rows", type=Path, metavar="FILE", help="keep the rows in this JSON file")


@cache
def machine():
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = {name: installed[name] for name in PACKAGES if name in installed}
    found = {"versions": versions, "python_version": platform.python_version()}
    if cuda_problem() is None:
        import cupy

        runtime = cupy.cuda.runtime
        found["gpu"] = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    return found


def pytest_benchmark_update_machine_info(machine_info):
    machine_info.update(machine())
    machine_info.pop("node", None)


def pytest_runtest_teardown(item):
    if ROWS and (path := item.config.getoption("rows", None)):
        stored = {"machine_info": machine(), "benchmarks": [{"extra_info": row} for row in ROWS]}
        with replacing(path) as file:
            file.write(json.dumps(stored, indent=1, default=float).encode() + b"\n")


def pytest_terminal_summary(terminalreporter):
    if ROWS:
        terminalreporter.write_line("\n" + markdown(ROWS))
