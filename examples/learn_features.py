"""Features trained by gradient through `lstd`, so that its fit has a small Bellman error on other rows."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import offjax

GAMMA = 0.9
network = nn.Sequential([nn.Dense(32), nn.tanh, nn.Dense(3)])


def transitions(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    x = jax.random.uniform(key, (256, 2), minval=-2, maxval=2)
    return x, 0.7 * x, -jnp.sum(x**2, axis=1)


def values(params: optax.Params, key: jax.Array, states: jax.Array) -> jax.Array:
    x, after, reward = transitions(key)
    m = offjax.moments(network.apply(params, x), network.apply(params, after), reward)
    return network.apply(params, states) @ offjax.lstd(m, GAMMA, ridge=1e-3).theta


def loss(params: optax.Params, key: jax.Array) -> jax.Array:
    fit_key, test_key = jax.random.split(key)
    x, after, reward = transitions(test_key)
    now, later = jnp.split(values(params, fit_key, jnp.concatenate([x, after])), 2)
    return jnp.log(jnp.mean((reward + GAMMA * later - now) ** 2))


def main(steps: int = 1500) -> tuple[float, float]:
    """The RMS error against the true values, before and after training."""
    key, optimiser = jax.random.key(0), optax.adam(optax.cosine_decay_schedule(2e-2, steps))
    states, _, reward = transitions(jax.random.key(1))

    def error(params: optax.Params) -> float:
        return float(jnp.sqrt(jnp.mean((values(params, key, states) - reward / (1 - GAMMA * 0.7**2)) ** 2)))

    def step(carry: tuple, key: jax.Array) -> tuple[tuple, None]:
        params, state = carry
        updates, state = optimiser.update(jax.grad(loss)(params, key), state)
        return (optax.apply_updates(params, updates), state), None

    first = network.init(key, states)
    (last, _), _ = jax.lax.scan(step, (first, optimiser.init(first)), jax.random.split(key, steps))
    return error(first), error(last)


if __name__ == "__main__":
    print("error before {:.3f}, after {:.3f}".format(*main()))
