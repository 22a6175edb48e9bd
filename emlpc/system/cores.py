"""How many cores this process may keep busy."""

import os
from contextlib import suppress
from functools import cache
from math import ceil, inf
from pathlib import Path, PurePosixPath


def cores() -> int:
    """The cores that it may run on, but no more than its cgroup's CPU quota pays for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return ceil(min(allowed, cpu_quota()))


def most_threads() -> int:
    """`$EMLPC_THREADS`; or else one for each core, up to `$OMP_NUM_THREADS`."""
    return _count_in("EMLPC_THREADS") or min(cores(), _count_in("OMP_NUM_THREADS") or cores())


def _count_in(variable: str) -> int:
    first = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP's lists one for each nesting
    return int(first) if first.isdecimal() else 0


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The least quota, in cores, of the process's cgroup and those above it, under cgroups 1 or 2."""
    quotas = [inf]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8", "replace").splitlines():
            _, controllers, path = line.split(":", 2)
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            own = PurePosixPath(path.lstrip("/"))
            for group in own, *own.parents:  # a container has its own cgroup at the top of the mount
                folder = root / "sys/fs/cgroup" / controllers / group
                with suppress(OSError, ValueError):  # without a quota, cgroups 2 says "max", and 1 says -1
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    quotas.append(quota / period if quota > 0 else inf)
    return min(quotas)
