"""This host's devices: how independent jobs spread over them, and how many fit at once."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

T = TypeVar("T")

# The GPUs whose float64 runs at half the float32 rate or better; on the rest it is 32 to 64 times slower.
FAST_FLOAT64 = re.compile(r"\b(P100|V100S?|GV100|A30|A[18]00|G?H[128]00|G?B[12]00|MI\d{3}[AX]?)\b")
USABLE_MEMORY = 0.7
ACCELERATOR_WORKERS = 4
# Jobs whose temporaries are alive at once on an accelerator, in a program that takes them in turn.
JOBS_IN_FLIGHT = 32
# Time goes to library matrix products, so harder optimising only makes compiling slower.
CPU_COMPILER_OPTIONS = {"xla_backend_optimization_level": 1}


@dataclasses.dataclass(frozen=True)
class Devices:
    devices: tuple[Any, ...] = dataclasses.field(default_factory=lambda: tuple(jax.local_devices()))

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def fast_float64(self) -> bool:
        return self.on_cpu or bool(FAST_FLOAT64.search(self.devices[0].device_kind))

    @property
    def workers(self) -> int:
        """Threads that each take a batch of seeds through every stage. One compiles while another runs."""
        if not self.on_cpu:
            return ACCELERATOR_WORKERS
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(max(cores // len(self.devices), 1), 8) + 1

    @property
    def memory(self) -> int:
        """The bytes that a sweep may use on each device."""
        total = psutil.virtual_memory().total // len(self.devices)
        return int(USABLE_MEMORY * (self.devices[0].memory_stats() or {}).get("bytes_limit", total))

    def host(self) -> "Devices":
        return Devices(tuple(jax.local_devices(backend="cpu")))

    def width(self, jobs: int, job_bytes: float, on_cpu: int = 1) -> int:
        """How many of `jobs` run at once. A CPU gains nothing from more than `on_cpu` for each device.

        Callers count all jobs, not just the unfinished, so that a resumed run rounds as an unbroken one.
        """
        fit = max(int(self.memory / self.workers // job_bytes), 1)
        share = math.ceil(jobs / len(self.devices))
        each = min(fit, on_cpu) if self.on_cpu else math.ceil(share / math.ceil(share / fit))
        return each * len(self.devices)

    def put(self, tree: T) -> T:
        """Split the leading axis of each array over the devices."""
        return jax.device_put(tree, NamedSharding(self._mesh, P("jobs")))

    def spread(
        self, job: Callable[..., Any], shared: int = 0, in_turn: bool = False, donate: bool = False
    ) -> Any:
        """Compile `job` for a leading axis of jobs on every argument but the last `shared`.

        `in_turn` bounds the memory of temporaries. `donate` lets the output reuse the first argument's.
        """

        def on_one_device(own: Any, common: Any) -> Any:
            def run(args: Any) -> Any:
                return job(*args, *common)

            if self.on_cpu and len(jax.tree.leaves(own)[0]) == 1:  # batched products are slower there
                return jax.tree.map(lambda leaf: leaf[None], run(jax.tree.map(lambda leaf: leaf[0], own)))
            if in_turn:
                return jax.lax.map(run, own, batch_size=None if self.on_cpu else JOBS_IN_FLIGHT)
            return jax.vmap(run)(own)

        def program(*args: Any) -> Any:
            specs: Any = {"in_specs": (P("jobs"), P()), "out_specs": P("jobs"), "check_vma": False}
            split = len(args) - shared
            return jax.shard_map(on_one_device, mesh=self._mesh, **specs)(args[:split], args[split:])

        program.__name__ = getattr(job, "__name__", "program")
        options = CPU_COMPILER_OPTIONS if self.on_cpu else None
        return jax.jit(program, donate_argnums=(0,) if donate else (), compiler_options=options)

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("jobs",))


def batches(jobs: Sequence[T], width: int) -> Iterator[Sequence[T]]:
    return (jobs[start : start + width] for start in range(0, len(jobs), width))


def stacked(jobs: Sequence[Any], width: int) -> Any:
    """The jobs' arrays joined on the host, with the last job repeated to fill `width`."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *jobs, *[jobs[-1]] * (width - len(jobs)))


def unstacked(tree: Any, count: int) -> list[Any]:
    on_host = jax.device_get(tree)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], on_host) for i in range(count)]


def tree_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def unused_gpu() -> bool:
    """Whether this machine has an NVIDIA GPU that JAX cannot use, and the user did not ask for the CPU."""
    wanted_cpu = jax.config.values["jax_platforms"] == "cpu"
    return jax.default_backend() == "cpu" and not wanted_cpu and any(Path("/dev").glob("nvidia[0-9]*"))
