"""Random Fourier features (Rahimi and Recht, 2007), without the sqrt(2/d) factor."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.features.feature_map import FitInputs
from offjax.spaces import Actions, Array, Box, namespace

MEDIAN_PAIRS = 10_000
# So large that no ridge shrinks the mean value.
CONSTANT = 30.0
MAX_LINEAR_INPUTS = 128


class FourierParams(NamedTuple):
    """x -> cos((x - centre) / scale @ frequencies + phases)."""

    centre: Array
    scale: Array
    frequencies: Array
    phases: Array


@dataclasses.dataclass(frozen=True)
class FourierMap:
    """Waves of the observation joined with the action, which is one-hot if discrete.

    Their inner product estimates (waves / 2) exp(-g |x - x'|^2), with g the sharpness over the median squared
    distance between the sample's rows. `linear` puts a constant and the inputs themselves before the waves.
    """

    actions: Actions
    inputs: int  # the width of an observation
    waves: int
    sharpness: float = 1.0
    standardize: bool = True
    linear: bool = False

    @property
    def size(self) -> int:
        width = self.inputs + self.actions.encode(np.zeros((1, *self.actions.shape))).shape[1]
        return self.waves + (1 + min(width, MAX_LINEAR_INPUTS) if self.linear else 0)

    def fit(self, rng: np.random.Generator, inputs: FitInputs) -> FourierParams:
        x = self._joined(inputs.sample.obs, inputs.sample.action).astype(float)
        centre, deviation = x.mean(0), x.std(0)
        scale = np.where(self.standardize & (deviation > 1e-12 * abs(centre)), deviation, 1)
        if not isinstance(self.actions, Box):
            scale[self.inputs :] = 1
        sharpness = self.sharpness / _median_squared_distance(rng, x / scale)
        frequencies = np.sqrt(2 * sharpness) * rng.standard_normal((len(scale), self.waves))
        phases = rng.uniform(0, 2 * np.pi, self.waves)
        return FourierParams(centre, scale, frequencies.astype(np.float32), phases.astype(np.float32))

    def apply(self, params: FourierParams, obs: Array, action: Array) -> Array:
        # On the host this comes before float32, which would round large ids together.
        standard = ((self._joined(obs, action) - params.centre[None]) / params.scale[None]).astype(np.float32)
        return namespace(obs).asarray(_expand(params.frequencies, params.phases, standard, self.linear))

    def _joined(self, obs: Array, action: Array) -> Array:
        return namespace(obs).concatenate([obs.reshape(len(obs), -1), self.actions.encode(action)], 1)


@functools.partial(jax.jit, static_argnums=3)
def _expand(frequencies: jax.Array, phases: jax.Array, x: jax.Array, linear: bool) -> jax.Array:
    waves = _cos(jnp.matmul(x, frequencies, precision="highest") + phases[None])
    if not linear:
        return waves
    return jnp.concatenate([jnp.full_like(x[:, :1], CONSTANT), x[:, -MAX_LINEAR_INPUTS:], waves], 1)


def _cos(x: jax.Array) -> jax.Array:
    """To float32's precision, by the sine's series. XLA's own is several times slower on a CPU."""
    turns = x * np.float32(0.5 / np.pi)
    angle = np.float32(2 * np.pi) * (0.25 - jnp.abs(turns - jnp.floor(turns + 0.5)))
    series = jnp.zeros_like(angle)
    for power in range(11, 0, -2):
        series = np.float32(1 / math.factorial(power)) - angle**2 * series
    return angle * series


def _median_squared_distance(rng: np.random.Generator, x: np.ndarray) -> float:
    """Over random pairs of rows that differ, so that repeated rows cannot make it zero."""
    first, second = x[rng.integers(len(x), size=(2, MEDIAN_PAIRS))]
    distances = np.square(first - second).sum(1)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0
