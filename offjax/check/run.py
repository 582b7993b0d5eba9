"""The checks in turn, each timed, and the time that they predict for the published study."""

import dataclasses
import platform
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
from etils import epath
from threadpoolctl import threadpool_limits

from offjax.check import answers
from offjax.check.rates import measure_rates
from offjax.errors import first_line
from offjax.machine import usable_cores, usable_memory
from offjax.study.budget import duration
from offjax.study.loading import load_config
from offjax.study.resume import versions
from offjax.study.run import device_names, plan_work
from offjax.study.runtime.devices import Devices
from offjax.study.runtime.progress import Progress


class Finding(NamedTuple):
    stage: str
    passed: bool
    seconds: float
    seen: str


def paper_time(devices: Devices) -> str:
    with threadpool_limits(1, "blas"):
        measured = dataclasses.replace(devices, measured_rates=measure_rates(devices))
    budget = plan_work(load_config("paper"), epath.Path(), measured, Progress(False)).budget
    return f"`offjax sweep paper` would take about {duration(budget.seconds)}"


CHECKS: dict[str, Callable[[Devices], str]] = {
    "kernels in float64": answers.kernels,
    "sums in float32": answers.float32_sums,
    "MJX beside the C engine": answers.engines,
    "train, collect, solve": answers.locomotion_sweep,
    "stop and resume": answers.stop_and_resume,
    "speed": paper_time,
}


def describe_machine(devices: Devices) -> dict[str, str]:
    gigabytes = round(usable_memory() / 1e9)
    return {
        "devices": f"{device_names()}, with {'fast' if devices.fast_float64 else 'slow'} float64",
        "host": f"{platform.system()} {platform.machine()}, {usable_cores()} cores, {gigabytes} GB",
        "versions": f"Python {platform.python_version()}, {versions()}",
    }


def run_checks(devices: Devices) -> Iterator[Finding]:
    """One that fails leaves the others to run."""
    for stage, check in CHECKS.items():
        began = time.perf_counter()
        try:
            with jax.enable_x64(False):
                passed, seen = True, check(devices)
        except Exception as error:
            passed, seen = False, first_line(error)
        yield Finding(stage, passed, round(time.perf_counter() - began, 1), seen)
