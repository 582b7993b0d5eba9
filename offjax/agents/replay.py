"""A ring of the latest steps of every lane, sampled as multi-step transitions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from offjax.data.transitions import Transitions


class Batch(NamedTuple):
    """The regression target is `reward + discount * Q(next_obs)`; `weight` is 0 for a non-finite row."""

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    discount: jax.Array
    weight: jax.Array


def empty_replay(like: Transitions, steps: int) -> Transitions:
    return jax.tree.map(lambda column: jnp.zeros((steps, *column.shape), column.dtype), like)


def remember(replay: Transitions, rows: Transitions, step: jax.Array) -> Transitions:
    slot = step % len(replay.reward)
    return jax.tree.map(
        lambda ring, new: jax.lax.dynamic_update_index_in_dim(ring, new, slot, 0), replay, rows
    )


def sample(
    replay: Transitions, key: jax.Array, stored: jax.Array, size: int, lookahead: int, gamma: float
) -> Batch:
    """Windows of `lookahead` steps from the first `stored`, each cut short where its episode ends."""
    capacity, lanes = replay.reward.shape
    oldest = jnp.maximum(stored - capacity, 0)
    draw = jax.random.randint(key, (size,), 0, (stored - lookahead + 1 - oldest) * lanes)
    lane, slots = draw % lanes, (oldest + draw[None] // lanes + jnp.arange(lookahead)[:, None]) % capacity
    flags = Transitions(*(c[slots, lane[None]] if c.ndim == 2 else c for c in replay))
    length = 1 + jnp.cumprod(~flags.ended[:-1], 0).sum(0)
    ahead = jnp.arange(lookahead)[:, None]
    reward = jnp.where(ahead < length[None], gamma**ahead * flags.reward, 0).sum(0)
    first, last = slots[0], (slots[0] + length - 1) % capacity
    return Batch(
        replay.obs[first, lane],
        replay.action[first, lane],
        reward,
        replay.next_obs[last, lane],
        jnp.where(replay.terminated[last, lane], 0, gamma**length),
        1.0 - replay.nonfinite[last, lane],
    )
