"""The built-in features of a log: a constant, the standardised inputs, and Fourier features of them."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.data.distinct import index_in

# So large that no ridge shrinks the mean value.
CONSTANT = 30.0
MOST_LINEAR_INPUTS = 128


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


@dataclasses.dataclass(frozen=True)
class Basis:
    """Discrete actions enter as one-hot vectors over `levels`, with a last place for any other action."""

    centre: np.ndarray
    scale: np.ndarray
    frequencies: np.ndarray
    phases: np.ndarray
    levels: np.ndarray | None = None

    def __call__(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        standard = (_inputs(obs, action, self.levels) - self.centre) / self.scale
        return np.asarray(_expand(Fourier(self.frequencies, self.phases), standard.astype(np.float32)))  # type: ignore[arg-type]


def draw_basis(
    rng: np.random.Generator,
    obs: np.ndarray,
    action: np.ndarray,
    levels: np.ndarray | None,
    size: int,
    bandwidth: float,
) -> Basis:
    """`bandwidth` is the kernel's width as a share of the typical distance between these rows."""
    inputs = _inputs(obs, action, levels)
    centre, spread = inputs.mean(0), inputs.std(0)
    varies = spread > 1e-12 * abs(centre)
    scale = np.where(varies, spread, 1)
    if levels is not None:
        scale[obs.shape[1] :] = 1
    squared_distance = 2 * max(np.square(spread / scale).sum(), 1)
    waves = draw_fourier(rng, len(scale), size, 1 / (bandwidth**2 * squared_distance))
    return Basis(centre, scale, np.asarray(waves.frequencies), np.asarray(waves.phases), levels)


def _inputs(obs: np.ndarray, action: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    if levels is None:
        coded = action.reshape(len(action), -1)
    else:
        coded = np.zeros((len(action), len(levels) + 1))
        coded[np.arange(len(action)), index_in(levels, action)] = 1
    return np.concatenate([obs.reshape(len(obs), -1), coded], 1, dtype=float)


@jax.jit
def _expand(waves: Fourier, x: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.full_like(x[:, :1], CONSTANT), x[:, -MOST_LINEAR_INPUTS:], waves(x)], 1)
