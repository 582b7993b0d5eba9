"""Clocks and table rows that the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Timed(NamedTuple):
    first: float  # compiling included
    best: float
    result: Any


def timed(work: Callable[[], Any], repeats: int = 2) -> Timed:
    """`work` must wait for its own result."""
    times = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return Timed(times[0], min(times), result)


def command_seconds(*arguments: Any, **environment: str) -> tuple[float, float]:
    """The wall seconds and peak megabytes of a fresh Python process."""
    began = time.perf_counter()
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, *map(str, arguments)], env=os.environ | environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {process.args}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def row(*cells: Any) -> None:
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def beside(label: str, ours: Timed, theirs: float) -> None:
    row(label, ours.first - ours.best, ours.best, theirs, f"{theirs / ours.best:.1f}x")
