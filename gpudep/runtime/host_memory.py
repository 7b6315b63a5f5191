"""How much more memory this process may take, on a shared machine too.

Dask's `memory_limit` reads only the top cgroup, while Slurm and systemd limit one further down.
It also leaves out what is in use, and `ulimit -v`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")  # the last is cgroup v1's
# What the kernel cannot take back, as it can cached files. In v1, "total" includes child groups.
HELD_V1 = ("total_rss", "total_shmem")
HELD_V2 = ("anon", "shmem")


def free_host_bytes() -> int:
    """The least of what the machine, the process's cgroups and its address space have left."""
    import psutil

    room = [psutil.virtual_memory().available]
    for folder in _cgroup_folders():
        room.extend(limit - _held_bytes(folder) for limit in _limits(folder))
    if sys.platform != "win32":
        import resource

        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_space != resource.RLIM_INFINITY:
            room.append(address_space - psutil.Process().memory_info().vms)
    return max(int(min(room)), 0)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:  # another system, the other version of cgroups, or a group outside a container
        return []


def _cgroup_folders() -> Iterator[Path]:
    """The process's own group and all above it, each of which can set a limit. See cgroups(7)."""
    for line in _lines(MEMBERSHIPS):
        _, controllers, name = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):  # v2 names none
            group = PurePosixPath(name.lstrip("/"))
            yield from (CGROUPS / controllers / level for level in (group, *group.parents))


def _limits(folder: Path) -> list[int]:
    written = [line for name in LIMIT_FILES for line in _lines(folder / name)]
    return [int(limit) for limit in written if limit != "max"]


def _held_bytes(folder: Path) -> int:
    sizes = dict(line.split() for line in _lines(folder / "memory.stat"))
    kinds = HELD_V2 if "anon" in sizes else HELD_V1
    return sum(int(sizes.get(kind, 0)) for kind in kinds)
