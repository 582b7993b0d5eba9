"""What the stages of one task share, and what they hand to the solver."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import xarray as xr
from etils import epath

from offjax.store.cache import Entry, StageCache
from offjax.study.config import Config, Task
from offjax.study.cost import Cost
from offjax.study.plan import Plan
from offjax.study.runtime.devices import Devices
from offjax.study.runtime.progress import Progress
from offjax.study.stages.blocks import SourceBlocks


@dataclasses.dataclass(frozen=True)
class TaskContext:
    name: str
    config: Config
    plan: Plan
    devices: Devices
    folder: epath.Path
    progress: Progress

    @property
    def task(self) -> Task:
        return self.config.task[self.name]

    def cache(self, seed: int) -> StageCache:
        return StageCache(self.folder, self.name, seed)


class SolveInputs(NamedTuple):
    """For one seed and feature map."""

    seed: int
    features: str
    sources: dict[str, Entry[SourceBlocks]]  # by name
    states: np.ndarray  # features of the evaluation states
    states_key: str
    truth: dict[float, np.ndarray]  # by gamma; NaN without a simulator


class Prepared(NamedTuple):
    inputs: list[SolveInputs]
    policy_stats: dict[int, xr.Dataset]  # by seed
    engines: frozenset[str] = frozenset()  # of MuJoCo, that found the truth


class Pipeline(Protocol):
    """The stages of one kind of task, up to the solve."""

    @property
    def context(self) -> TaskContext: ...

    @property
    def seeds(self) -> Sequence[int]: ...

    def cost(self, seeds: int) -> Cost:
        """Of taking so many seeds through the stages together."""

    def prepare(self, seeds: Sequence[int]) -> Prepared: ...
