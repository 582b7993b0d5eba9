"""The kernels inside someone else's jitted, seed-vmapped float32 training loop.

A gain is tuned by stochastic gradient. Each step's rows join the moments, and LSTD values a fixed policy.
"""

import jax
import jax.numpy as jnp

import offjax

GAMMA = 0.9


def features(x: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.stack([jnp.ones_like(x), x**2, x * action, action**2], axis=1)


def train(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The learned gain, and by step the estimated value at x = 0 of the policy `action = -0.2 x`."""

    def step(carry: tuple[jax.Array, offjax.Moments], key: jax.Array) -> tuple[tuple, jax.Array]:
        gain, seen = carry
        x, exploration, draught = jax.random.normal(key, (3, 512))
        action = -gain * x + 0.3 * exploration
        after = 0.9 * x + action + 0.3 * draught
        gain -= 0.05 * jax.grad(lambda g: jnp.mean((0.9 * x - g * x) ** 2))(gain)

        seen += offjax.moments(features(x, action), features(after, -0.2 * after), reward=-(x**2))
        return (gain, seen), offjax.lstd(seen, GAMMA, ridge=1e-6).theta[0]

    nothing = offjax.moments(jnp.zeros((0, 4)), jnp.zeros((0, 4)), jnp.zeros(0))
    (gain, _), values = jax.lax.scan(step, (jnp.float32(0), nothing), jax.random.split(key, 200))
    return gain, values


def main() -> tuple[jax.Array, jax.Array]:
    return jax.jit(jax.vmap(train))(jax.random.split(jax.random.key(0), 4))


if __name__ == "__main__":
    gains, values = main()
    print("gains", gains, "\nvalues", values[:, -1])
