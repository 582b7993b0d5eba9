"""A policy, and the rows of a regression: features of a transition and of the target's next action."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from offjax.envs.lanes import Rows

# Draws that stand in for the mean over a sampling policy's actions at an evaluation state.
EVALUATION_DRAWS = 1024


class FeatureMap(NamedTuple):
    apply: Callable[[Any, jax.Array, jax.Array], jax.Array]  # (params, obs, action) -> (rows, size)
    size: int


@dataclasses.dataclass(frozen=True)
class Policy:
    apply: Callable[[Any, jax.Array, jax.Array], jax.Array]  # (params, key, obs)
    gives: Literal["actions", "probabilities", "samples"] = "actions"

    def act(self, params: Any, key: jax.Array, obs: jax.Array) -> jax.Array:
        out = self.apply(params, key, obs)
        return jax.random.categorical(key, jnp.log(out)) if self.gives == "probabilities" else out

    def average(
        self,
        params: Any,
        key: jax.Array,
        obs: jax.Array,
        of: Callable[[jax.Array], jax.Array],
        draws: int = 1,
    ) -> jax.Array:
        """The mean of `of(action)` over this policy's actions: exact, unless the policy only samples."""
        if self.gives == "probabilities":
            chances = self.apply(params, key, obs)
            actions = (jnp.full(len(obs), action, jnp.int32) for action in range(chances.shape[1]))
            return jnp.sum(
                jnp.stack([p[:, None] * of(a) for p, a in zip(chances.T, actions, strict=True)]), 0
            )
        if self.gives == "actions" or draws == 1:
            return of(self.apply(params, key, obs))
        return jax.lax.map(lambda one: of(self.apply(params, one, obs)), jax.random.split(key, draws)).mean(0)


class Lens(NamedTuple):
    """One seed's parameters of the target and of a feature map, and the data of a key."""

    target: Any
    features: Any
    key: Any


@dataclasses.dataclass(frozen=True)
class Featurizer:
    """Computes at full float32 precision, so that data, next features and truth see one policy."""

    target: Policy
    features: FeatureMap

    @jax.default_matmul_precision("highest")
    def pairs(self, lens: Lens, obs: jax.Array, action: jax.Array) -> jax.Array:
        return self.features.apply(lens.features, obs, action)

    @jax.default_matmul_precision("highest")
    def states(self, lens: Lens, obs: jax.Array, draws: int = EVALUATION_DRAWS) -> jax.Array:
        key = jax.random.wrap_key_data(lens.key)
        return self.target.average(lens.target, key, obs, lambda action: self.pairs(lens, obs, action), draws)

    def columns(self, lens: Lens, rows: Rows, keep: jax.Array) -> tuple[jax.Array, ...]:
        """The arguments of `moments`, for rows with any leading axes."""
        rows = jax.tree.map(lambda column: column.reshape(keep.size, *column.shape[keep.ndim :]), rows)
        phi, next_phi = self.pairs(lens, rows.obs, rows.action), self.states(lens, rows.next_obs, draws=1)
        return phi, next_phi, rows.reward, rows.terminated, (keep.ravel() & ~rows.broken).astype(jnp.float32)
