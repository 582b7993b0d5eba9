"""Environments by name. Each simulator is imported only when asked for."""

import dataclasses

from offjax.envs.contract import Env
from offjax.errors import InputError, unknown

LOCOMOTION = ("ant", "halfcheetah", "hopper", "walker2d")
PAPER_TASKS = ("cartpole", "mountaincar", *LOCOMOTION)


def make_env(name: str, backend: str = "mjx", integrator: str = "euler") -> Env:
    """One of the paper's six tasks, `gymnax:NAME` or `brax:NAME`."""
    if name in LOCOMOTION and backend == "mjx":
        from offjax.envs.locomotion import locomotion_env

        return locomotion_env(name, integrator)
    library, _, short = name.rpartition(":")
    if name in LOCOMOTION or library == "brax":
        from offjax.envs import brax_tasks

        if short not in brax_tasks.NAMES:
            raise unknown("task", name, [f"brax:{known}" for known in brax_tasks.NAMES])
        return brax_tasks.brax_env(short, backend)
    if library not in ("", "gymnax"):
        raise InputError(f"unknown task {name!r}; the prefixes are gymnax:, brax: and tabular:")

    from offjax.envs import gymnax_tasks

    if name == "cartpole":
        return dataclasses.replace(gymnax_tasks.gymnax_env("CartPole-v1"), limit=200)
    if name == "mountaincar":
        return gymnax_tasks.shaped_mountain_car()
    if short not in gymnax_tasks.NAMES:
        raise unknown("task", name, [*PAPER_TASKS, *(f"gymnax:{known}" for known in gymnax_tasks.NAMES)])
    return gymnax_tasks.gymnax_env(short)
