"""What a sweep will take, worked out before it starts."""

import functools
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from offjax.errors import InputError
from offjax.machine import usable_memory
from offjax.store.files import is_bucket
from offjax.study.context import Pipeline
from offjax.study.cost import Cost
from offjax.study.runtime.devices import Devices
from offjax.study.runtime.schedule import Unit
from offjax.study.stages.cells import ESTIMATORS

# The dataset, its file and the CSV are in memory together at the end.
RESULT_COPIES = 4
# The libraries, the compiler at work and the report, which on a CPU share the device's memory.
PROCESS_BYTES = 1_300_000_000


class Budget(NamedTuple):
    cells: int
    simulator_steps: int
    sequential_steps: int  # on the busiest device
    seconds: float
    least_memory: int  # on a device, with one job at a time
    memory: int  # on a device, with all its workers at the batch sizes that they will use
    results: int
    disk: int

    def lines(self) -> list[str]:
        return [
            f"cells            {self.cells:,}",
            f"simulator steps  {self.simulator_steps:,}",
            f"time             roughly {duration(self.seconds)}",
            f"memory           {_size(self.memory)} on each device, {_size(self.results)} for results",
            f"disk             {_size(self.disk)}",
        ]


def result_cells(pipeline: Pipeline) -> int:
    config, context = pipeline.context.config, pipeline.context
    axes = pipeline.seeds, context.task.features, context.plan.datasets, config.gamma, config.target_sizes
    return math.prod(map(len, (*axes, config.ridges, ESTIMATORS)))


def budget(pipelines: Sequence[Pipeline], by_device: Sequence[Sequence[Unit]], devices: Devices) -> Budget:
    config = pipelines[0].context.config
    cost_of: Any = functools.cache(lambda pipeline, seeds: pipeline.cost(seeds))
    costs = [[cost_of(unit.pipeline, len(unit.seeds)) for unit in units] for units in by_device]
    totals = [sum(own, Cost()) for own in costs]
    total, cells = sum(totals, Cost()), sum(map(result_cells, pipelines))
    results = cells * 4 * (60 + config.rounds // config.every * (1 + config.subsets))

    def at_once(field: str) -> list[int]:
        return [sum(sorted(getattr(cost, field) for cost in own)[-devices.workers :]) for own in costs]

    return Budget(
        cells=cells,
        simulator_steps=total.simulator_steps,
        sequential_steps=max(own.sequential_steps for own in totals),
        seconds=max(map(devices.rates.seconds, totals)),
        least_memory=total.least_memory,
        memory=max(at_once("memory")) + (0 if devices.accelerated else PROCESS_BYTES),
        results=RESULT_COPIES * results,
        disk=2 * results + max(total.disk, sum(at_once("passing_disk"))),
    )


def refuse_if_too_large(needed: Budget, device_memory: int, folder: epath.Path) -> None:
    if needed.least_memory > device_memory:
        raise InputError(
            f"one job needs about {_size(needed.least_memory)}, but a device has {_size(device_memory)}; "
            "use fewer features, lanes or train.buffer"
        )
    if needed.results > (available := usable_memory()):
        raise InputError(
            f"{needed.cells:,} cells need about {_size(needed.results)} of memory, but there is "
            f"{_size(available)}; use a smaller grid or a larger `every`"
        )
    if not is_bucket(folder):
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        stored = sum(map(os.path.getsize, Path(folder).glob("checkpoints/**/*")))
        if needed.disk - stored > free:
            raise InputError(
                f"the sweep needs about {_size(needed.disk - stored)} in {folder}, but {_size(free)} is free"
            )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"
