"""Any gymnax task as an Env. Importing gymnax starts the JAX backend, so import this module late."""

import dataclasses
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces

from offjax.envs.contract import Env
from offjax.envs.registry import PAPER_TASKS, Physics
from offjax.errors import InputError, unknown
from offjax.spaces import Box, Discrete

NAMES = tuple(gymnax.registered_envs)
# Others count as stochastic, which costs more truth rollouts but is never wrong.
DETERMINISTIC = {"CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "Acrobot-v1"}
OBSERVE_THE_CLOCK = {
    *("BernoulliBandit-misc", "GaussianBandit-misc", "MetaMaze-misc", "PointRobot-misc"),
    *("DiscountingChain-bsuite", "MemoryChain-bsuite", "UmbrellaChain-bsuite"),
}


def make(name: str, _: Physics) -> Env:
    if name == "cartpole":
        return dataclasses.replace(gymnax_env("CartPole-v1"), limit=200)
    if name == "mountaincar":
        return shaped_mountain_car()
    if name not in NAMES:
        raise unknown("task", name, [*PAPER_TASKS, *(f"gymnax:{known}" for known in NAMES)])
    return gymnax_env(name)


def gymnax_env(name: str) -> Env:
    task, params = gymnax.make(name)
    limit = int(params.max_steps_in_episode)

    def reset(key: jax.Array) -> tuple[Any, jax.Array]:
        obs, state = task.reset_env(key, params)
        return state, jnp.ravel(obs)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jax.Array, jax.Array, jax.Array]:
        # Unlike `step`, `step_env` neither resets nor applies the time limit.
        obs, after, reward, terminated, _ = task.step_env(key, state, action.reshape(space.shape), params)
        after = jax.tree.map(lambda new, old: jnp.reshape(new, old.shape).astype(old.dtype), after, state)
        return after, jnp.ravel(obs), jnp.reshape(reward, ()), jnp.reshape(terminated, ())

    space = task.action_space(params)
    return Env(reset, step, _actions(name, space), limit, name in DETERMINISTIC, name in OBSERVE_THE_CLOCK)


def shaped_mountain_car() -> Env:
    """Pays max(-1, x - 0.5) at the position before the step, which keeps rewards in [-1, 0]."""
    plain = gymnax_env("MountainCar-v0")

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jax.Array, jax.Array, jax.Array]:
        after, obs, _, terminated = plain.step(key, state, action)
        return after, obs, jnp.maximum(-1, state.position - 0.5), terminated

    return dataclasses.replace(plain, step=step)


def _actions(name: str, space: Any) -> Discrete | Box:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if not isinstance(space, spaces.Box):
        raise InputError(f"{name} has {type(space).__name__} actions; only Discrete and Box are supported")
    low, high = (tuple(np.broadcast_to(b, space.shape).ravel().tolist()) for b in (space.low, space.high))
    return Box(len(low), low, high)
