"""Random Fourier features (Rahimi and Recht, 2007), without the sqrt(2/d) factor."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.spaces import Actions

MEDIAN_PAIRS = 10_000


class Fourier(NamedTuple):
    """x -> cos(x @ frequencies + phases)."""

    frequencies: jax.Array
    phases: jax.Array

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.cos(jnp.matmul(x, self.frequencies, precision="highest") + self.phases[None])


def draw_fourier(rng: np.random.Generator, inputs: int, size: int, sharpness: float) -> Fourier:
    """`size` features whose inner product estimates (size / 2) exp(-sharpness |x - x'|^2)."""
    frequencies = np.sqrt(2 * sharpness) * rng.standard_normal((inputs, size))
    phases = rng.uniform(0, 2 * np.pi, size)
    return Fourier(jnp.asarray(frequencies, jnp.float32), jnp.asarray(phases, jnp.float32))


def median_squared_distance(rng: np.random.Generator, x: np.ndarray) -> float:
    """Over random pairs of rows that differ, so that repeated rows cannot make it zero."""
    first, second = x[rng.integers(len(x), size=(2, MEDIAN_PAIRS))]
    distances = np.square(first - second, dtype=float).sum(1)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def joined(actions: Actions, obs: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.concatenate([obs, actions.encode(action)], 1)


def fourier_features(actions: Actions, drawn: Fourier, obs: jax.Array, action: jax.Array) -> jax.Array:
    """Features of the observation joined with the action, which is one-hot if discrete."""
    return drawn(joined(actions, obs, action))
