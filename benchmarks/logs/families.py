"""The benchmark's families of logs. Those held out played no part in choosing any rule or constant."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from controllers import Controller
from decisions import classification, offers, subscribers, toy_text, treatment
from simulation import Columns, Task, collect, true_value
from tasks import HELD_OUT, TUNING
from variants import cluttered, hiding, of_fixed_length, softened

BEHAVIOURS = ("half", "noisy", "other", "random")
SHIFTED = BEHAVIOURS[1:]
LOGS = Path(tempfile.gettempdir()) / "offjax-benchmark-logs"


class Family(NamedTuple):
    tasks: dict[str, Task]
    rows: int
    held_out: bool = False
    behaviours: tuple[str, ...] = SHIFTED


INVENTORY, BOAT, GUSTY = (TUNING[name] for name in ("inventory", "boat", "gusty-cartpole"))
THERMOSTAT = HELD_OUT["thermostat"]
FAMILIES = {
    "control": Family(TUNING, 100_000, behaviours=BEHAVIOURS),
    "stochastic target": Family(
        {"soft-inventory": softened(INVENTORY), "soft-acrobot": softened(TUNING["acrobot"])}, 30_000
    ),
    "irrelevant columns": Family(
        {"cluttered-boat": cluttered(BOAT, 45), "cluttered-cartpole": cluttered(GUSTY, 30)}, 30_000
    ),
    "one step": Family({"offers-40": offers(40, 2), "offers-30": offers(30, 8)}, 20_000),
    "fixed length": Family(
        {"inventory-24": of_fixed_length(INVENTORY, 24), "boat-30": of_fixed_length(BOAT, 30)}, 30_000
    ),
    "hidden state": Family(
        {"blind-inventory": hiding(INVENTORY, [0], 2), "blind-boat": hiding(BOAT, [0, 1], 4)}, 30_000
    ),
    "other control": Family(HELD_OUT, 100_000, True, BEHAVIOURS),
    "other variants": Family(
        {
            "cluttered-thermostat": cluttered(THERMOSTAT, 40),
            "blind-thermostat": hiding(THERMOSTAT, [0, 2], 3),
        },
        30_000,
        True,
    ),
    "categories": Family(
        {"subscribers-4": subscribers(4, 6), "subscribers-9": subscribers(9, 20)}, 30_000, True
    ),
    "treatments": Family({"treatment-4": treatment(4), "treatment-10": treatment(10)}, 30_000, True),
    "classification": Family(
        {name: classification(name) for name in ("digits", "wine", "breast_cancer")}, 10_000, True
    ),
    "toy text": Family(
        {
            "taxi": toy_text("Taxi-v4"),
            "frozen-lake": toy_text("FrozenLake-v1"),
            "cliff-walking": toy_text("CliffWalking-v1"),
        },
        100_000,
        True,
    ),
}


class Case(NamedTuple):
    family: str
    task: str
    controller: int
    behaviour: str

    @property
    def name(self) -> str:
        return f"{self.task}.{self.controller}.{self.behaviour}"

    def policy(self, offset: int = 0) -> Controller:
        rng = np.random.default_rng([self.controller + offset, *self.task.encode()])
        return FAMILIES[self.family].tasks[self.task].controller(rng)

    def path(self, folder: Path = LOGS) -> Path:
        """The log with its truth and its true propensities, written unless it is there already."""
        path = folder / f"{self.name}.npz"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(path, truth=_truth(self._replace(behaviour="")), **self._collect())
        return path

    def _collect(self) -> Columns:
        family, target = FAMILIES[self.family], self.policy()
        rng = np.random.default_rng([self.controller, *self.task.encode(), *self.behaviour.encode()])
        sources = {
            "half": [(target, 0), (target, 1)],
            "noisy": [(target, 0.3)],
            "other": [(self.policy(1000), 0.1)],
            "random": [(target, 1)],
        }[self.behaviour]
        task, rows = family.tasks[self.task], family.rows // len(sources)
        parts = [collect(task, policy, noise, rows, rng) for policy, noise in sources]
        return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


@functools.cache
def _truth(case: Case) -> tuple[float, float]:
    task = FAMILIES[case.family].tasks[case.task]
    return true_value(task, case.policy(), np.random.default_rng(case.controller))


def as_a_user_has_it(path: Path) -> Columns:
    """Without the truth or the propensities."""
    return {name: column for name, column in np.load(path).items() if name not in ("truth", "propensity")}
