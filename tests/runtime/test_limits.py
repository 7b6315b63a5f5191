import subprocess
import sys

import numpy as np
import pytest

from gpudep.runtime import host_memory, threads
from gpudep.runtime.blocks import blocks
from gpudep.runtime.memory import HOST_BATCH_BYTES

MACHINES = {
    "Docker, v2": (
        "0::/",
        {"memory.max": "9000", "memory.high": "max", "memory.stat": "anon 900\nfile 7\nshmem 100"},
    ),
    "Docker, v1": (
        "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
        {"memory/memory.limit_in_bytes": "9000", "memory/memory.stat": "shmem 3\ntotal_rss 1000"},
    ),
    "Slurm, v2": (
        "0::/slurm/job_1/step_0",
        {
            "slurm/job_1/step_0/memory.max": "max",
            "slurm/job_1/memory.max": "9000",
            "slurm/job_1/memory.stat": "anon 1000",
            "slurm/job_2/memory.max": "10",
        },
    ),
    "Slurm, v1": (
        "4:memory:/slurm/job_1/step_0\n0::/",
        {
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/slurm/job_1/memory.limit_in_bytes": "8000",
        },
    ),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_free_memory_is_what_the_tightest_cgroup_has_left(machine, tmp_path, monkeypatch):
    memberships, files = MACHINES[machine]
    for name, text in {"own": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host_memory, "MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(host_memory, "CGROUPS", tmp_path)
    assert host_memory.free_host_bytes() == 8000


LIMITED = """
import os, resource, numpy, psutil
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import usable_cores
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(usable_cores())
limit = psutil.Process().memory_info().vms + 200_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
reserve(100e6, numpy.ones(1), "a small matrix", "")
reserve(300e6, numpy.ones(1), "a large matrix", "")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets limits as Linux does")
def test_a_process_keeps_to_its_cores_and_its_address_space():
    run = subprocess.run([sys.executable, "-c", LIMITED], capture_output=True, text=True)
    assert run.stdout.strip() == "1"
    assert "MemoryError: a large matrix needs about 300 MB" in run.stderr


@pytest.mark.parametrize(
    ("costs", "workers", "sizes"),
    [
        ({}, 4, [100]),
        ({"item_bytes": HOST_BATCH_BYTES // 40}, 1, [40, 40, 20]),
        ({"item_bytes": 10 * HOST_BATCH_BYTES}, 1, [1] * 100),
        ({"item_seconds": 1e-7}, 4, [100]),
        ({"item_seconds": 1e-3}, 2, [13] * 7 + [9]),
        ({"item_seconds": 1.0}, 1, [1] * 100),
    ],
)
def test_blocks_fit_in_memory_and_keep_every_worker_busy(costs, workers, sizes):
    token = threads.workers.set(workers)
    cut = blocks(100, np.ones(1), **costs)
    threads.workers.reset(token)
    assert [block.stop - block.start for block in cut] == sizes
