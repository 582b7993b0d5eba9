"""Simulators by name. Each library is imported only when asked for."""

import dataclasses
import importlib
from typing import Any, Literal, NamedTuple

from offjax.errors import InputError, unknown

# Raise it with any change to what a built-in task, or the stepper, does. Stored work is then not reused.
VERSION = 1

LOCOMOTION = ("ant", "halfcheetah", "hopper", "walker2d")
CLASSIC = ("cartpole", "mountaincar")
PAPER_TASKS = (*CLASSIC, *LOCOMOTION)


@dataclasses.dataclass(frozen=True)
class Physics:
    """The settings that a task is built with. Each family reads those that concern it."""

    backend: str = "mjx"
    integrator: str = "euler"
    engine: Literal["auto", "c", "mjx"] = "auto"
    limit: int | None = None


class Family(NamedTuple):
    module: str  # its `make(name, physics)` gives an Env or a Simulator
    libraries: tuple[str, ...]  # stored work is reused only with the same versions of these


# The task `FAMILY:NAME` is made by that family.
FAMILIES = {
    "gymnax": Family("offjax.envs.gymnax_tasks", ("gymnax",)),
    "brax": Family("offjax.envs.brax_tasks", ("brax", "mujoco-mjx")),
    "mujoco": Family("offjax.envs.locomotion", ("mujoco", "mujoco-mjx", "gymnasium")),
}


def engine_for(physics: Physics) -> str:
    import jax

    if physics.engine != "auto":
        return physics.engine
    return "c" if jax.default_backend() == "cpu" else "mjx"


def family_of(task: str, backend: str) -> Family:
    if task in LOCOMOTION:
        return FAMILIES["mujoco" if backend == "mjx" else "brax"]
    prefix = task.partition(":")[0] if ":" in task else "gymnax"
    if prefix not in FAMILIES:
        raise InputError(f"unknown task {task!r}; the prefixes are {':, '.join(FAMILIES)}: and tabular:")
    return FAMILIES[prefix]


def build(task: str, physics: Physics) -> Any:
    module = importlib.import_module(family_of(task, physics.backend).module)
    return module.make(task.split(":", 1)[-1], physics)


def make_env(
    name: str, backend: str = "mjx", integrator: str = "euler", engine: Literal["auto", "c", "mjx"] = "auto"
) -> Any:
    """The `offjax.Env` of one of the paper's six tasks, `gymnax:NAME` or `brax:NAME`.

    `engine` steps the four locomotion tasks: MuJoCo's C library, MJX, or by default C on a CPU and else MJX.
    """
    if engine not in ("auto", "c", "mjx"):
        raise unknown("engine", engine, ("auto", "c", "mjx"))
    return build(name, Physics(backend, integrator, engine))
