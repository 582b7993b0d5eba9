"""Any Brax task, on any of its backends, as an Env.

Brax's wrappers are not used: they merge the time limit into termination, overwrite the final
observation, and return to the same start after every episode.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax

from offjax.envs.contract import Env
from offjax.envs.engines import lane_by_lane_on_a_cpu
from offjax.envs.quiet import quietly
from offjax.envs.registry import Physics
from offjax.errors import InputError, unknown
from offjax.spaces import Box

with quietly():
    from brax import envs
    from mujoco import mjx

NAMES = tuple(envs._envs)
LIMIT = 1000


def make(name: str, physics: Physics) -> Env:
    if name not in NAMES:
        raise unknown("task", f"brax:{name}", [f"brax:{known}" for known in NAMES])
    backend = physics.backend
    try:
        with quietly(), _loading_locally():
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

    if backend in ("mjx", "generalized"):
        reset, step = map(lane_by_lane_on_a_cpu, (reset, step))  # type: ignore[assignment]
    return Env(reset, step, Box(task.action_size), LIMIT, deterministic=True)


@contextlib.contextmanager
def _loading_locally() -> Iterator[None]:
    """Brax names no device, and MJX then takes the first of the whole job, which may be another host's."""
    with mock.patch.object(mjx, "put_model", functools.partial(mjx.put_model, device=jax.local_devices()[0])):
        yield
