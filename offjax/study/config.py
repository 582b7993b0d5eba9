"""The settings of a sweep. Any key of `Task` may also stand at the top level, for every task."""

import importlib.resources
import math
import tomllib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from offjax.agents.schedule import Schedule, Settings, Share
from offjax.envs.registry import LOCOMOTION, PAPER_TASKS
from offjax.errors import unknown
from offjax.features.settings import FourierSettings

BLOCKS = 10
# For the target's rows. A job gives half a block, so that sources of all sizes run for the same steps.
JOBS_PER_SOURCE = 2 * BLOCKS
MAX_SEEDS = 100_000
MAX_HORIZON = 20_000
TAIL = 1e-4
# Running again with more values of these joins the new cells to a folder's results.
GRID_KEYS = ("tasks", "seeds", "ratios", "ridges", "gamma", "sizes", "epsilons", "noises")

_DEFAULTS = tomllib.loads(importlib.resources.files("offjax.study").joinpath("tasks.toml").read_text())

_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str | int | float) else value)
# Stored configs of format 1 use the older name.
_WhitenedIsFloat32 = BeforeValidator(lambda value: "float32" if value == "whitened" else value)
_Distinct = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
_Rising = AfterValidator(lambda values: tuple(sorted(set(values))))
_Falling = AfterValidator(lambda values: tuple(sorted(set(values), reverse=True)))


def _by_name(entries: Any) -> Any:
    """A list is named after its functions or files."""
    entries = [entries] if isinstance(entries, str) else entries
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        return entries
    named = {PurePath(entry.rpartition(":")[2]).stem: entry for entry in entries}
    if len(named) < len(set(entries)):
        raise ValueError('two entries have the same name; name them, as in { first = "...", second = "..." }')
    return named


class TruthSettings(Settings):
    states: PositiveInt = 100
    within: PositiveInt = 100  # each state comes from this many first steps of its own episode
    rollouts: Annotated[int, Field(ge=2)] = 32  # for each state, unless task and target are deterministic
    episodes: Annotated[int, Field(ge=2)] = 50  # to score a policy


class LogSource(Settings):
    path: str
    columns: dict[str, str | list[str]] = Field(default_factory=dict)
    ends: str = "auto"
    time_limit: PositiveInt | None = None
    layout: str = "auto"
    bandit: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Task(Settings):
    env: str = ""  # empty when there are only logs
    options: dict[str, Any] = Field(default_factory=dict)  # for a tabular example or the user's env function
    backend: Literal["mjx", "generalized", "positional", "spring"] = "mjx"
    integrator: Literal["euler", "gymnasium"] = "euler"
    engine: Literal["auto", "c", "mjx"] = "auto"
    limit: PositiveInt | None = None
    target: str | None = None
    features: Annotated[dict[str, str], BeforeValidator(_by_name), Field(min_length=1)]
    behaviours: Annotated[dict[str, str], BeforeValidator(_by_name)] = Field(default_factory=dict)
    logs: Annotated[dict[str, LogSource], BeforeValidator(_by_name)] = Field(default_factory=dict)
    lanes: PositiveInt = 50
    sample: PositiveInt = 512
    train: Schedule = Schedule()
    fourier: FourierSettings = FourierSettings()
    truth: TruthSettings = TruthSettings()

    @property
    def tabular(self) -> bool:
        return self.env.startswith("tabular:")

    @property
    def simulated(self) -> bool:
        return bool(self.env) and not self.tabular

    @property
    def trained(self) -> bool:
        return self.simulated and self.target is None


class Config(Settings):
    tasks: Annotated[tuple[str, ...], _Listed, _Distinct, Field(min_length=1)]
    seeds: Annotated[tuple[NonNegativeInt, ...], _Rising, Field(min_length=1)] = (0, 1, 2, 3, 4)
    ratios: Annotated[tuple[NonNegativeFloat, ...], _Listed, _Rising] = (0.5, 1.0, 2.0)
    ridges: Annotated[tuple[NonNegativeFloat, ...], _Listed, _Falling, Field(min_length=1)] = (
        *(1e-1, 1e-2, 1e-3, 1e-4, 1e-8),
    )
    gamma: Annotated[tuple[Share, ...], _Listed, _Distinct, Field(min_length=1)] = (0.99,)
    weaker: Annotated[tuple[Share, ...], _Listed] = ()
    epsilons: Annotated[tuple[Share, ...], _Listed, _Rising] = ()
    noises: Annotated[tuple[PositiveFloat, ...], _Listed, _Rising] = ()
    alone: bool = False
    rows: Annotated[int, Field(ge=JOBS_PER_SOURCE, multiple_of=JOBS_PER_SOURCE)] = 1_000_000
    sizes: Annotated[tuple[PositiveInt, ...], _Listed, _Rising] = ()
    rounds: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    every: PositiveInt = 10
    intervals: bool = True
    subsets: Annotated[int, Field(ge=0, le=BLOCKS)] = 0
    precision: Annotated[Literal["auto", "float64", "float32"], _WhitenedIsFloat32] = "auto"
    checkpoint_seconds: NonNegativeFloat = 120
    task: dict[str, Task]

    @property
    def target_sizes(self) -> list[int]:
        return sorted({*self.sizes, self.rows})

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, seeds: Any) -> Any:
        if isinstance(seeds, list | tuple | range):
            return seeds
        if type(seeds) is not int or not 1 <= seeds <= MAX_SEEDS:
            raise ValueError(f"must be a count from 1 to {MAX_SEEDS} or a list, but is {seeds!r}")
        return range(seeds)

    @model_validator(mode="before")
    @classmethod
    def _layer_tasks(cls, given: Any) -> Any:
        """A task's own table overrides the top level, which overrides the task's defaults."""
        names, tables = given.get("tasks"), given.get("task", {})
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            return given | {"task": {}}
        if not isinstance(tables, Mapping) or not all(isinstance(t, Mapping | Task) for t in tables.values()):
            raise ValueError(
                "task must hold a table for each task, as in [task.cartpole]; did you mean 'tasks'?"
            )
        if names and (strays := [name for name in tables if name not in names]):
            raise unknown("task table", strays[0], names)
        shared = {key: value for key, value in given.items() if key in Task.model_fields}
        layered = {name: _with_defaults(name, merged(shared, dict(tables.get(name, {})))) for name in names}
        return {key: value for key, value in given.items() if key not in shared} | {"task": layered}

    @model_validator(mode="after")
    def _possible(self) -> Self:
        block = self.rows // BLOCKS
        for size in self.sizes:
            if size % block or size > self.rows:
                valid = min(max(round(size / block), 1), BLOCKS) * block
                raise ValueError(f"sizes: {size} is not a whole number of tenths of rows; try {valid}")
        if self.every > self.rounds:
            raise ValueError(f"every is {self.every}, but can be at most rounds, {self.rounds}")
        for name, task in self.task.items():
            if task.simulated and horizon(max(self.gamma)) > MAX_HORIZON:
                raise ValueError(
                    f"gamma {max(self.gamma)} is too near 1 to simulate {name}'s truth; try 0.9995"
                )
            if task.trained and len(self.weaker) >= len(task.train.snapshot_steps):
                raise ValueError(f"weaker needs train.snapshots and train.steps above {len(self.weaker)}")
            if not task.env and (self.sizes or task.target is None):
                raise ValueError(f"{name} has only logs, so it needs a target and takes no sizes")
            if not task.simulated and task.behaviours:
                raise ValueError(f"{name} has no simulator to run behaviours in")
            if task.tabular and (task.target or task.logs or list(task.features.values()) != ["given"]):
                raise ValueError(f"{name} is tabular: it brings its own target, data and features")
            if not task.trained and "neural" in task.features.values():
                raise ValueError(f"features: {name} trains no network to take 'neural' from; try 'fourier'")
        if self.weaker and not any(task.trained for task in self.task.values()):
            raise ValueError("weaker policies come from training, but no task trains its target")
        return self


def horizon(gamma: float) -> float:
    """The steps after which the rest of a return is under TAIL of the largest possible value."""
    return math.inf if gamma == 1 else math.ceil(math.log(TAIL) / math.log(max(gamma, TAIL)))


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` on top of `base`. Tables of settings merge; tables of named things are replaced."""
    tables = [key for key in ("train", "fourier", "truth", "options") if isinstance(over.get(key), Mapping)]
    return {**base, **over, **{key: {**dict(base.get(key, {})), **over[key]} for key in tables}}


def _with_defaults(name: str, settings: dict[str, Any]) -> dict[str, Any]:
    only_logs = settings.get("logs") and name not in PAPER_TASKS and ":" not in name
    env = str(settings.get("env", "" if only_logs else name))
    features = ["given"] if env.startswith("tabular:") else ["fourier"]
    if env and features == ["fourier"] and not settings.get("target"):
        features = ["neural", "fourier"]
    defaults = _DEFAULTS["brax"] if env in LOCOMOTION or env.startswith(("brax:", "mujoco:")) else {}
    defaults = merged(defaults, _DEFAULTS[env] if env in PAPER_TASKS else {})
    return merged(defaults | {"env": env, "features": features}, settings)
