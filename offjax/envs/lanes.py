"""Many copies of an environment, each running episode after episode."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from offjax.envs.contract import Env
from offjax.spaces import Actions


class Lanes(NamedTuple):
    state: Any
    obs: jax.Array
    age: jax.Array  # steps since the last reset


class Rows(NamedTuple):
    """Transitions. `next_obs` is the observation before any reset."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array
    truncated: jax.Array  # cut by the time limit, so the future still counts
    broken: jax.Array  # the simulator gave a non-finite number; the row holds zeros and must be dropped

    @property
    def ended(self) -> jax.Array:
        return self.terminated | self.truncated | self.broken


def start_lanes(env: Env, key: jax.Array, count: int) -> Lanes:
    state, obs = jax.vmap(env.reset)(jax.random.split(key, count))
    # A weakly typed leaf would change type on its first step, and recompile whatever carries it.
    state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), state)
    return Lanes(state, obs.astype(jnp.float32), jnp.zeros(count, jnp.int32))


def step_lanes(
    env: Env, key: jax.Array, lanes: Lanes, action: jax.Array, limit: jax.Array | int
) -> tuple[Lanes, Rows]:
    """Step every lane. Those whose episode ends start again from a newly drawn state."""
    step_key, reset_key = jax.random.split(key)
    count = len(lanes.age)
    state, obs, reward, terminated = jax.vmap(env.step)(
        jax.random.split(step_key, count), lanes.state, action
    )
    obs, reward, age = obs.astype(jnp.float32), reward.astype(jnp.float32), lanes.age + 1
    broken = ~(jnp.isfinite(jnp.concatenate([lanes.obs, obs], 1)).all(1) & jnp.isfinite(reward))
    terminated = terminated.astype(bool)
    rows = Rows(lanes.obs, action, reward, obs, terminated, (age >= limit) & ~terminated, broken)
    rows = select(broken, jax.tree.map(jnp.zeros_like, rows), rows)._replace(broken=broken)
    return select(rows.ended, start_lanes(env, reset_key, count), Lanes(state, obs, age)), rows


def select(where: jax.Array, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen` or `otherwise`."""

    def pick(first: jax.Array, second: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(where, range(1, first.ndim)), first, second)

    return jax.tree.map(pick, chosen, otherwise)


def at_random(actions: Actions, key: jax.Array, action: jax.Array, epsilon: jax.Array) -> jax.Array:
    """Replace each lane's action by a uniform one with probability `epsilon`."""
    coin_key, action_key = jax.random.split(key)
    replaced = jax.random.uniform(coin_key, (len(action),), jnp.float32) < epsilon
    return select(replaced, actions.sample(action_key, len(action)), action)
