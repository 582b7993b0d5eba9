"""An environment, policies and features of one's own. Run: offjax sweep examples/thermostat.toml"""

import jax
import jax.numpy as jnp

import offjax


def make(draught: float = 0.3) -> offjax.Env:
    """The state is how far a room is from the wanted temperature, and the action heats or cools it."""

    def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        offset = jax.random.normal(key, (1,))
        return offset, offset

    def step(key: jax.Array, offset: jax.Array, action: jax.Array) -> tuple[jax.Array, ...]:
        after = 0.9 * offset + action + draught * jax.random.normal(key, (1,))
        return after, after, -jnp.sum(offset**2), jnp.bool_(False)

    return offjax.Env(reset, step, offjax.Box(1, -1.0, 1.0), limit=25)


def gentle(obs: jax.Array) -> jax.Array:
    return -0.2 * obs


def jittery(obs: jax.Array, key: jax.Array) -> jax.Array:
    """A policy that takes a `key` may sample its actions."""
    return -0.2 * obs + 0.3 * jax.random.normal(key, obs.shape)


def quadratic(obs: jax.Array, action: jax.Array) -> jax.Array:
    """Q is exactly linear in these."""
    return jnp.concatenate([jnp.ones_like(obs), obs**2, obs * action, action**2], axis=1)
