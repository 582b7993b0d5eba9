"""What this process may use of the machine, which in a container or a batch job is less than all of it."""

import os
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory() -> int:
    """The machine's memory, or the tightest limit on a control group that holds this process."""
    limits = [psutil.virtual_memory().total]
    for line in OWN_CGROUP.read_text().splitlines() if OWN_CGROUP.exists() else ():
        _, controller, group = line.split(":", 2)
        for level in (Path(group), *Path(group).parents):
            folder = CGROUPS / controller / level.relative_to("/")
            files = [
                file for name in ("memory.max", "memory.limit_in_bytes") if (file := folder / name).exists()
            ]
            limits += [int(text) for file in files if (text := file.read_text().strip()).isdigit()]
    return min(limits)
