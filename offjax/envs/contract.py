"""What offjax needs from an environment."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from offjax.spaces import Actions


@dataclasses.dataclass(frozen=True)
class Env:
    """One copy of a task, as two pure JAX functions. offjax adds batching, resets and the time limit.

    - `reset(key) -> (state, obs)`
    - `step(key, state, action) -> (state, obs, reward, terminated)`

    `state` is any pytree and holds everything that the future depends on; `obs` is a vector.
    `deterministic` says that `step` ignores its key, so that one rollout gives an exact value.
    """

    reset: Callable[[jax.Array], tuple[Any, jax.Array]]
    step: Callable[[jax.Array, Any, jax.Array], tuple[Any, jax.Array, jax.Array, jax.Array]]
    actions: Actions
    limit: int
    deterministic: bool = False
