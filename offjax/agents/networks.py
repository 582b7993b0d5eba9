"""The network that both learners use, and the standardising of its input."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

LEAK = 0.1


class MLP(nn.Module):
    """Gives the last hidden layer and the output, which has no bias and so is linear in that layer."""

    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Uniform weights: a truncated normal takes several times as long to compile.
        init = nn.initializers.lecun_uniform()
        for width in self.hidden:
            x = nn.leaky_relu(nn.Dense(width, kernel_init=init)(x), LEAK)
        return x, nn.Dense(self.outputs, use_bias=False, kernel_init=init)(x)


class Scaler(NamedTuple):
    """The running mean and variance of observations. It starts as the identity."""

    mean: jax.Array
    variance: jax.Array

    def __call__(self, obs: jax.Array) -> jax.Array:
        return (obs - self.mean[None]) * jax.lax.rsqrt(self.variance[None] + 1e-6)

    def updated(self, obs: jax.Array, seen: jax.Array) -> "Scaler":
        """With one more batch, after `seen` others."""
        share = 1 / (seen + 1)
        step = obs.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * obs.var(0)
        return Scaler(self.mean + share * step, variance)


class Network(NamedTuple):
    """Weights with the scaler that they were trained under: all that a policy or a feature map needs."""

    weights: Any
    scaler: Scaler


def identity_scaler(size: int) -> Scaler:
    return Scaler(jnp.zeros(size, jnp.float32), jnp.ones(size, jnp.float32))
