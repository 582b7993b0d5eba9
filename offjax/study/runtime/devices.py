"""This host's devices: what they are good at, and how many jobs fit on one at once."""

import contextlib
import dataclasses
import functools
import math
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from offjax.errors import InputError
from offjax.machine import usable_cores, usable_memory
from offjax.study.cost import ACCELERATOR, CPU_CORE, Rates

T = TypeVar("T")

USABLE_MEMORY = 0.8
MAX_CPU_WORKERS = 9
# Each compiles its own task while the others run, and their steps fill each other's gaps.
ACCELERATOR_WORKERS = 6
# Data-centre GPUs multiply float64 at half the float32 rate or better; the rest at 1/32 or worse.
MAX_FLOAT64_SLOWDOWN = 6
# Time goes to library matrix products, so harder optimising only makes compiling slower.
CPU_COMPILER_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # later versions have only the newer emitters, which compile more slowly
    CPU_COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False


@dataclasses.dataclass(frozen=True)
class Devices:
    """Work never spans devices: a batch of seeds runs on one, as JAX's default device in its thread."""

    local: tuple[Any, ...]
    host: Any
    measured_rates: Rates | None = None

    @property
    def accelerated(self) -> bool:
        return self.local[0].platform != "cpu"

    @property
    def fast_float64(self) -> bool:
        platform = self.local[0].platform
        return platform == "cpu" or (
            platform != "tpu" and float64_slowdown(self.local[0]) < MAX_FLOAT64_SLOWDOWN
        )

    @property
    def workers(self) -> int:
        """Threads for each device, which each take a batch of seeds through every stage."""
        if self.accelerated:
            return ACCELERATOR_WORKERS
        return min(max(usable_cores() // len(self.local), 1) + 1, MAX_CPU_WORKERS)

    @property
    def memory(self) -> int:
        """The bytes that a sweep may use on each device."""
        stats = self.local[0].memory_stats() or {}
        return int(USABLE_MEMORY * (stats.get("bytes_limit") or usable_memory() // len(self.local)))

    @property
    def rates(self) -> Rates:
        if self.measured_rates:
            return self.measured_rates
        if self.accelerated:
            return ACCELERATOR
        return Rates(*(rate * len(self.local) / usable_cores() for rate in CPU_CORE))

    def batch_size(self, jobs: int, job_bytes: float, on_cpu: int = 1) -> int:
        """How many of `jobs` run at once, in batches of even size. A CPU gains nothing past `on_cpu`.

        Callers count all jobs, not just the unfinished, so that a resumed run rounds as an unbroken one.
        """
        fit = max(int(self.memory / self.workers // job_bytes), 1)
        if not self.accelerated:
            fit = min(fit, on_cpu)
        return math.ceil(jobs / math.ceil(jobs / fit))

    def float64_device(self) -> contextlib.AbstractContextManager[Any]:
        """Within this, work goes to the host if the thread's own device is slow at float64."""
        return contextlib.nullcontext() if self.fast_float64 else jax.default_device(self.host)

    def jit(self, function: Callable[..., Any], donate: bool = False) -> Any:
        """`donate` lets the output reuse the memory of the first argument."""
        options = None if self.accelerated else CPU_COMPILER_OPTIONS
        return jax.jit(function, donate_argnums=(0,) if donate else (), compiler_options=options)

    def jit_vmap(self, job: Callable[..., Any], shared: int = 0, donate: bool = False) -> Any:
        """Compile `job` for a leading axis of jobs on every argument but the last `shared`."""

        def program(*args: Any) -> Any:
            own, common = args[: len(args) - shared], args[len(args) - shared :]
            if len(jax.tree.leaves(own)[0]) > 1:
                return jax.vmap(lambda own: job(*own, *common))(own)
            # A batch of one product is slower on a CPU than a plain one.
            alone = job(*jax.tree.map(lambda leaf: leaf[0], own), *common)
            return jax.tree.map(lambda leaf: leaf[None], alone)

        program.__name__ = getattr(job, "__name__", "program")
        return self.jit(program, donate)


def find_devices() -> Devices:
    keep_the_host_usable()
    try:
        return Devices(tuple(jax.local_devices()), jax.local_devices(backend="cpu")[0])
    except RuntimeError as error:
        raise InputError(
            f"JAX cannot use the devices that a sweep needs, which include the CPU ({error}). "
            "Check JAX_PLATFORMS, which may be a list such as cuda,cpu"
        ) from error


def keep_the_host_usable() -> None:
    """Solves and callbacks may need the CPU, which JAX_PLATFORMS=cuda leaves out. Call before JAX starts."""
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")


@functools.cache
def float64_slowdown(device: Any, size: int = 4096) -> float:
    """How many times as long a product takes as in float32."""

    def seconds(dtype: Any) -> float:
        matrix = jax.device_put(np.ones((size, size), dtype), device)
        return min(
            timeit.repeat(
                lambda: jnp.matmul(matrix, matrix, precision="highest").block_until_ready(), number=1
            )
        )

    with jax.enable_x64(True):
        return seconds(np.float64) / seconds(np.float32)


def batches(jobs: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (jobs[start : start + size] for start in range(0, len(jobs), size))


def stacked(jobs: Sequence[Any], size: int) -> Any:
    """The jobs' arrays joined on the host, with the last job repeated to fill `size`."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *jobs, *[jobs[-1]] * (size - len(jobs)))


def unstacked(tree: Any, count: int) -> list[Any]:
    on_host = jax.device_get(tree)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], on_host) for i in range(count)]


def tree_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def unused_gpu() -> bool:
    """Whether this machine has an NVIDIA GPU that JAX cannot use, and the user did not ask for the CPU."""
    wanted_cpu = jax.config.values["jax_platforms"] == "cpu"
    return jax.default_backend() == "cpu" and not wanted_cpu and any(Path("/dev").glob("nvidia[0-9]*"))
