"""What offjax needs from an environment."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from offjax.spaces import Box, Discrete


@dataclasses.dataclass(frozen=True)
class Env:
    """One copy of a task, as two pure JAX functions. offjax adds batching, resets and the time limit.

    - `reset(key) -> (state, obs)`
    - `step(key, state, action) -> (state, obs, reward, terminated)`

    `state` is any pytree and holds everything that the future depends on; `obs` is a vector.
    `deterministic` says that `step` ignores its key, so that one rollout gives an exact value.
    `observes_clock` says that `obs` holds the step's number. The limit is then part of the task, and ends
    the return. Otherwise it serves only training and scoring.
    """

    reset: Callable[[jax.Array], tuple[Any, jax.Array]]
    step: Callable[[jax.Array, Any, jax.Array], tuple[Any, jax.Array, jax.Array, jax.Array]]
    actions: Discrete | Box
    limit: int
    deterministic: bool = False
    observes_clock: bool = False
