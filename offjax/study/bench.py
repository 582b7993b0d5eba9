"""What the stages of one task share."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from offjax.store.folder import Shelf
from offjax.study.config import Config, Task
from offjax.study.plan import Plan
from offjax.study.runtime.devices import Devices
from offjax.study.runtime.progress import Progress


@dataclasses.dataclass
class Bench:
    name: str
    config: Config
    plan: Plan
    devices: Devices
    folder: epath.Path
    progress: Progress
    _programs: dict[Any, Any] = dataclasses.field(default_factory=dict)
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    @property
    def task(self) -> Task:
        return self.config.task[self.name]

    @property
    def whitened(self) -> bool:
        precision = self.config.precision
        return precision == "whitened" or (precision == "auto" and not self.devices.fast_float64)

    def shelf(self, seed: int) -> Shelf:
        return Shelf(self.folder, self.name, seed)

    def program(self, name: Any, build: Callable[[], Any]) -> Any:
        """One compiled function for each name, whichever batch of seeds asks first."""
        with self._lock:
            if name not in self._programs:
                self._programs[name] = build()
            return self._programs[name]


class Material(NamedTuple):
    """What solving needs for one seed and feature map."""

    seed: int
    features: str
    sources: dict[str, str]  # the keys of stored moments, by source
    states: np.ndarray  # features of the evaluation states
    states_key: str
    truth: dict[float, np.ndarray]  # by gamma; NaN without a simulator


def moments_stage(source: str, features: str) -> str:
    return f"moments-{source}-{features}"
