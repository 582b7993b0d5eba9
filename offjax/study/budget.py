"""What a sweep will take, worked out before it starts."""

import math
import shutil
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil
from etils import epath

from offjax.errors import InputError
from offjax.store.files import is_bucket
from offjax.study.config import BLOCKS, horizon
from offjax.study.rollouts import CHUNK_STEPS
from offjax.study.runtime.devices import JOBS_IN_FLIGHT
from offjax.study.runtime.workers import AnyPipeline
from offjax.study.stages.cells import ESTIMATORS
from offjax.study.stages.collect import jobs_of, steps_of
from offjax.study.stages.solve import mixture_bytes
from offjax.study.stages.truth import repeats
from offjax.study.sums import sums_bytes

# The dataset, its file and the CSV are in memory together at the end.
RESULT_COPIES = 4


class Budget(NamedTuple):
    cells: int
    simulator_steps: int
    least_memory: int  # on a device, with one job at a time
    memory: int  # on a device, at the batch sizes that will be used
    results: int
    disk: int

    def lines(self) -> list[str]:
        return [
            f"cells            {self.cells:,}",
            f"simulator steps  {self.simulator_steps:,}",
            f"memory           {_size(self.memory)} on each device, {_size(self.results)} for results",
            f"disk             {_size(self.disk)}",
        ]


def budget(pipelines: Sequence[AnyPipeline]) -> Budget:
    cells, steps, least, memory, results, disk = zip(*map(_task_budget, pipelines), strict=True)
    bench = pipelines[0].bench
    units = sum(math.ceil(len(bench.config.seeds) / pipeline.width) for pipeline in pipelines)
    busiest = min(max(memory) * min(units, bench.devices.workers), max(bench.devices.memory, *least))
    return Budget(sum(cells), sum(steps), max(least), busiest, sum(results), sum(disk))


def refuse_if_too_large(needed: Budget, device_memory: int, folder: epath.Path) -> None:
    if needed.least_memory > device_memory:
        raise InputError(
            f"one job needs about {_size(needed.least_memory)}, but a device has {_size(device_memory)}; "
            "use fewer features, lanes or train.buffer"
        )
    if needed.results > (available := psutil.virtual_memory().total):
        raise InputError(
            f"{needed.cells:,} cells need about {_size(needed.results)} of memory, but there is "
            f"{_size(available)}; use a smaller grid or a larger `every`"
        )
    if not is_bucket(folder):
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        stored = sum((root / name).stat().length for root, _, names in _walk(folder) for name in names)
        if needed.disk - stored > free:
            raise InputError(
                f"the sweep needs about {_size(needed.disk - stored)} in {folder}, but {_size(free)} is free"
            )


def _walk(folder: epath.Path) -> Any:
    return (folder / "checkpoints").walk() if (folder / "checkpoints").exists() else ()


def _task_budget(pipeline: AnyPipeline) -> Budget:
    bench, trainer, rollouts, sizes = (
        pipeline.bench,
        pipeline.trainer,
        pipeline.rollouts,
        pipeline.sizes.values(),
    )
    config, task, devices, seeds = bench.config, bench.task, bench.devices, len(bench.config.seeds)
    mixtures = len(bench.plan.datasets) * len(config.gamma) * len(config.target_sizes)
    cells = seeds * len(sizes) * mixtures * len(config.ridges) * len(ESTIMATORS)
    results = cells * 4 * (60 + config.rounds // config.every * (1 + config.subsets))
    disk = 2 * results + seeds * len(bench.plan.sources) * sum(
        24 * BLOCKS * d * d + 4 * task.sample * d for d in sizes
    )

    # Each stage as (bytes for a job, jobs at once over all devices).
    solving = mixture_bytes(max(sizes), len(config.ridges))
    stages, steps = [(solving, devices.width(mixtures, solving))], 0
    if trainer:
        stages.append((trainer.seed_bytes, trainer.width))
        steps += task.train.steps * task.train.lanes
        disk += seeds * (trainer.network_bytes + 2 * trainer.state_bytes)
    if rollouts:
        jobs = sum(jobs_of(source) for source in bench.plan.sources if source.kind != "log")
        sums = sum(map(sums_bytes, sizes))
        width = rollouts.width(jobs, sums)
        in_flight = min(1 if devices.on_cpu else JOBS_IN_FLIGHT, width) / width
        stages.append(
            (rollouts.job_bytes + sums + int(in_flight * 48 * CHUNK_STEPS * task.lanes * max(sizes)), width)
        )
        scored = task.truth.episodes * (1 + (len(task.train.snapshot_steps) if trainer else 1))
        followed = task.truth.states * repeats(rollouts) + task.truth.episodes * (2 + len(config.weaker))
        tail = int(horizon(max(config.gamma)))
        steps += jobs * task.lanes * steps_of(rollouts) + scored * rollouts.env.limit
        steps += followed * (2 * task.truth.within + tail)
        disk += seeds * 4 * followed * tail
    memory = max(each * width // len(devices.devices) for each, width in stages)
    return Budget(
        cells, seeds * steps, max(each for each, _ in stages), memory, RESULT_COPIES * results, disk
    )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"
