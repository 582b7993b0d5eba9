"""The regression that estimators and diagnostics share, in the eigenbasis of the covariance.

There every ridge is a diagonal shift, so one decomposition serves them all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear.moments import Moments
from offjax.linear.precision import as_array
from offjax.linear.spectra import in_turn

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float64

# Eigenvalues below this share of the largest are taken for rounding error.
RANK_TOLERANCE = 1e-12
# A ridge above this share of the largest eigenvalue dominates that error, so nothing need be dropped.
RIDGE_TOLERANCE = 1e-14


class System(NamedTuple):
    """Mean moments rotated by `basis`. Where `finite` is false the other fields are harmless stand-ins."""

    basis: Float64[Array, "d d"]
    spectrum: Float64[Array, " d"]
    cov: Float64[Array, "d d"]
    backup: Float64[Array, "d d"]  # gamma times the cross moment
    reward: Float64[Array, " d"]
    finite: Bool[Array, ""]

    @property
    def span(self) -> Bool[Array, " d"]:
        """The directions that the data excites."""
        return self.spectrum > RANK_TOLERANCE * self.spectrum[-1]

    def scale(self, ridge: Array) -> Float64[Array, " d"]:
        """The diagonal of (C + ridge I)^-1/2, and 0 for dropped directions. A constant to autodiff."""
        ridge = jax.lax.stop_gradient(ridge)
        kept = self.span | (ridge > RIDGE_TOLERANCE * self.spectrum[-1])
        return jnp.where(kept, jax.lax.rsqrt(jnp.where(kept, self.spectrum + ridge, 1)), 0)

    def rotate(self, matrix: Array) -> Array:
        return self.basis.T @ matrix @ self.basis

    def usable(self, ridge: Array) -> Bool[Array, "..."]:
        return self.finite & jnp.isfinite(ridge) & (ridge >= 0)


def eigen_system(m: Moments, gamma: Array) -> System:
    cov, backup, reward = m.cov / m.count, gamma * m.cross / m.count, m.reward / m.count
    finite = jnp.isfinite(cov).all() & jnp.isfinite(backup).all() & jnp.isfinite(reward).all()
    # A batched decomposition that meets a NaN may fail as a whole.
    cov, backup, reward = (jnp.where(finite, part, 0) for part in (cov, backup, reward))
    # Any fixed basis gives the same theta, and eigh has no gradient at repeated eigenvalues.
    spectrum, basis = in_turn(jnp.linalg.eigh)(jax.lax.stop_gradient(cov))
    cov, backup = (basis.T @ part @ basis for part in (cov, backup))
    return System(basis, jnp.maximum(spectrum, 0), cov, backup, reward @ basis, finite)


def whiten(matrix: Array, scale: Array) -> Array:
    return scale[:, None] * matrix * scale[None, :]


def over_ridges(compute: Callable[[Array], Any], ridge: Array) -> Any:
    """Map over a 1-D ridge: at once on an accelerator, in turn on a CPU to stay in cache."""
    if ridge.ndim == 0:
        return compute(ridge)
    return jax.lax.map(compute, ridge) if jax.default_backend() == "cpu" else jax.vmap(compute)(ridge)


def checked(m: Moments, gamma: Any, ridge: Any) -> tuple[Moments, Any, Any]:
    """A kernel's arguments as float arrays, refused if wrong in a way that shows before tracing."""
    if not isinstance(m, Moments):
        raise TypeError(f"expected Moments, as made by offjax.moments, but got {type(m).__name__}")
    if np.ndim(m.count):
        raise ValueError(f"these moments are stacked as {m.count.shape}; use jax.vmap or offjax.mix")
    gamma, ridge = as_array(gamma), as_array(ridge)
    if gamma.ndim or ridge.ndim > 1:
        raise ValueError(f"gamma must be a scalar and ridge at most 1-D, not {gamma.shape} and {ridge.shape}")
    if isinstance(gamma, np.ndarray) and not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be between 0 and 1, but is {gamma}")
    if isinstance(ridge, np.ndarray) and (ridge < 0).any():
        raise ValueError(f"ridge must not be negative, but is {ridge.min()}")
    gamma, ridge = (x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float) for x in (gamma, ridge))
    return m, gamma, ridge
