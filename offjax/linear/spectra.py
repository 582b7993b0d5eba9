"""Spectral quantities of a general matrix, from products and symmetric eigenvalues alone.

`eig` is missing on a TPU, and neither it nor SVD batches on a GPU.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

if TYPE_CHECKING:
    from jaxtyping import Array, Float64

RADIUS_SQUARINGS = 30
LYAPUNOV_DOUBLINGS = 40


def spectral_radius(matrix: Float64[Array, "d d"]) -> Array:
    """The largest modulus of an eigenvalue, as |M^k|^(1/k) with k = 2^30: about 1e-8 too high."""

    def square(state: tuple[Array, Array], exponent: Array) -> tuple[tuple[Array, Array], None]:
        power, log_radius = state
        power, log_norm = _balanced(power @ power)
        return (power, log_radius + exponent * log_norm), None

    exponents = 0.5 ** jnp.arange(1.0, RADIUS_SQUARINGS + 1)
    return jnp.exp(jax.lax.scan(square, _balanced(matrix), exponents)[0][1])


def _balanced(matrix: Array) -> tuple[Array, Array]:
    """A similar matrix scaled to entries of at most 1, and the log of that scale.

    Without the similarity the diagonal of a triangular matrix underflows and its radius reads as 0.
    """
    for _ in range(2):
        rows, columns = jnp.abs(matrix).max(1), jnp.abs(matrix).max(0)
        factor = jnp.where((rows > 0) & (columns > 0), jnp.sqrt(rows) / jnp.sqrt(columns), 1)
        matrix = (1 / factor)[:, None] * matrix * factor[None, :]
    norm = jnp.abs(matrix).max()
    return matrix * jnp.where(norm > 0, 1 / norm, 0), jnp.log(norm)


def lyapunov(matrix: Float64[Array, "d d"], stable: Array) -> tuple[Array, Array]:
    """P = M'PM + I by doubling, and whether that converged. It is skipped unless `stable`."""

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        _, power, doublings = state
        return stable & (jnp.sum(power**2) >= 1e-16) & (doublings < LYAPUNOV_DOUBLINGS)

    def double(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, power, doublings = state
        return total + power.T @ total @ power, power @ power, doublings + 1

    eye = jnp.eye(len(matrix))
    total, power, _ = jax.lax.while_loop(unfinished, double, (eye, matrix, jnp.int32(0)))
    converged = stable & (jnp.sum(power**2) < 1e-16) & jnp.isfinite(total).all()
    return jnp.where(converged, total, eye), converged


def sigma_min(matrix: Float64[Array, "d d"]) -> Array:
    """The smallest singular value, through the inverse: a Gram matrix would resolve it only to 1e-8."""
    inverse = jnp.linalg.inv(matrix)
    size = jnp.abs(inverse).max()
    invertible = jnp.isfinite(size)
    unit = jnp.where(invertible, inverse / size, 0)
    return jnp.where(invertible, 1 / (size * jnp.sqrt(top_eigenvalue(unit @ unit.T))), 0)


def top_eigenvalue(matrix: Float64[Array, "d d"]) -> Array:
    """The largest eigenvalue of the symmetric part."""
    return jnp.linalg.eigvalsh(matrix)[-1]
