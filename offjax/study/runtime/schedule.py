"""Which seeds of which task run together, and on which device.

Simulators are bound by their sequential steps, so a device is best given whole tasks. Seeds are split only
to give spare devices some work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offjax.study.context import Pipeline
from offjax.study.cost import Rates


class Unit(NamedTuple):
    pipeline: Pipeline
    seeds: Sequence[int]


def schedule(pipelines: Sequence[Pipeline], slots: int, accelerated: bool, rates: Rates) -> list[list[Unit]]:
    """The units for each of so many devices, the longest first."""
    parts = [1 if accelerated else len(pipeline.seeds) for pipeline in pipelines]

    def seconds(pipeline: Pipeline, seeds: int) -> float:
        return rates.seconds(pipeline.cost(seeds))

    while sum(parts) < slots and (
        divisible := [i for i, p in enumerate(pipelines) if parts[i] < len(p.seeds)]
    ):
        parts[
            max(divisible, key=lambda i: seconds(pipelines[i], -(-len(pipelines[i].seeds) // parts[i])))
        ] += 1

    timed = []
    for pipeline, count in zip(pipelines, parts, strict=True):
        groups = [group.tolist() for group in np.array_split(pipeline.seeds, count)]
        by_size = {size: seconds(pipeline, size) for size in set(map(len, groups))}
        timed += [(by_size[len(group)], Unit(pipeline, group)) for group in groups]
    assigned, loads = [list[Unit]() for _ in range(slots)], np.zeros(slots)
    for duration, unit in sorted(timed, key=lambda pair: -pair[0]):
        slot = loads.argmin()
        assigned[slot].append(unit)
        loads[slot] += duration
    return assigned
