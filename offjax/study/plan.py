"""Which data a task needs, and how its datasets mix that data."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from offjax.errors import InputError
from offjax.study.config import Config, Task

# In units of the target's rows. A ratio takes these in order, so the paper's ratios are exact.
RANDOM_SEGMENTS = (0.5, 0.5, 1.0)


class Source(NamedTuple):
    """Rows from one policy, kept as blocks of moments."""

    name: str
    kind: str
    level: float = math.nan
    size: float = 1.0


class Dataset(NamedTuple):
    name: str
    kind: str
    level: float
    weights: dict[str, float]  # by source

    @property
    def alone(self) -> bool:
        return "target" not in self.weights


class Plan(NamedTuple):
    sources: list[Source]
    datasets: list[Dataset]


def plan_task(config: Config, task: Task, continuous: bool) -> Plan:
    others = [Source(f"weaker-{i + 1}", "weaker", i + 1) for i in range(len(config.weaker) * task.trained)]
    if task.simulated:
        others += [Source(f"epsilon-{_number(level)}", "epsilon", level) for level in config.epsilons]
        others += [Source(f"gaussian-{_number(sd)}", "gaussian", sd) for sd in config.noises if continuous]
    others += [Source(name, "behaviour") for name in task.behaviours]
    others += [Source(name, "log") for name in task.logs]
    if not task.env:
        return Plan(others, [Dataset(s.name, s.kind, s.level, {s.name: 1}) for s in others])

    segments = [Source(f"random-part-{i + 1}", "random", size=size) for i, size in enumerate(RANDOM_SEGMENTS)]
    ratios = [ratio for ratio in config.ratios if ratio]
    datasets = [Dataset("target", "target", 0, {"target": 1})]
    datasets += [Dataset(f"random-{_number(r)}", "random", r, _random_weights(r, segments)) for r in ratios]
    datasets += [Dataset(s.name, s.kind, s.level, {"target": 1, s.name: 1}) for s in others]
    datasets += [Dataset(f"{s.name}-only", s.kind, s.level, {s.name: 1}) for s in others if config.alone]
    sources = [Source("target", "target"), *(segments if ratios else []), *others]
    for names in ([s.name for s in sources], [d.name for d in datasets], ["random", *task.behaviours]):
        if len(set(names)) < len(names):
            raise InputError(
                f"the name {max(names, key=names.count)!r} is taken; rename that behaviour or log"
            )
    return Plan(sources, datasets)


def _random_weights(ratio: float, segments: list[Source]) -> dict[str, float]:
    weights, left = {"target": 1.0}, ratio
    for segment in segments:
        if left > 0:
            weights[segment.name] = (
                left / segment.size if segment is segments[-1] else min(left / segment.size, 1)
            )
        left -= segment.size
    return weights


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def key_for(*purpose: str | int) -> np.ndarray:
    """The data of a JAX key, or a NumPy seed. It depends on its purpose, never on what runs beside it."""
    return np.frombuffer(hashlib.sha256(repr(purpose).encode()).digest()[:8], "<u4")
