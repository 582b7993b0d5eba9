"""Any Brax task, on any of its backends, as an Env.

Brax's wrappers are not used: they merge the time limit into termination, overwrite the final
observation, and return to the same start after every episode.
"""

from typing import Any

import jax

from offjax.envs.contract import Env
from offjax.envs.quiet import quietly
from offjax.errors import InputError
from offjax.spaces import Box

with quietly():
    from brax import envs

NAMES = tuple(envs._envs)
LIMIT = 1000


def brax_env(name: str, backend: str) -> Env:
    try:
        with quietly():
            task = envs.get_environment(name, backend=backend)
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"Brax cannot run {name} on the {backend} backend: {error}") from error

    @jax.jit
    @jax.default_matmul_precision("highest")
    def reset(key: jax.Array) -> tuple[Any, jax.Array]:
        state = task.reset(key)
        return state, state.obs

    @jax.jit
    @jax.default_matmul_precision("highest")
    def step(_: jax.Array, state: Any, action: jax.Array) -> tuple[Any, jax.Array, jax.Array, jax.Array]:
        after = task.step(state, action)
        return after, after.obs, after.reward, after.done > 0

    return Env(reset, step, Box(task.action_size), LIMIT, deterministic=True)
