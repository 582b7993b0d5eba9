"""Spectral quantities of a general matrix, from products, solves and symmetric eigenvalues alone.

`eig` is missing on a TPU, and neither it nor SVD batches on a GPU.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear import placement
from offjax.linear.placement import in_turn

if TYPE_CHECKING:
    from jaxtyping import Array, Float64

RADIUS_SQUARINGS = 30
RADIUS_TOLERANCE = 1e-8
LYAPUNOV_DOUBLINGS = 40
LYAPUNOV_TOLERANCE = 1e-12
# Below this size `eigvalsh` is too quick to be worth compiling anything else.
BISECTION_SIZE = 64


@jax.custom_jvp
def spectral_radius(matrix: Float64[Array, "d d"]) -> Array:
    """The largest modulus of an eigenvalue, to about 1e-8, by repeated squaring.

    It stops once two eigenvalues are all that is left of the power M^k. Otherwise it gives |M^k|^(1/k)
    at k = 2^30, which errs upward.
    """

    def unfinished(state: tuple[Array, ...]) -> Array:
        _, _, root, settled, _ = state
        return ~settled & (root > 0.5**RADIUS_SQUARINGS)

    def square(state: tuple[Array, ...]) -> tuple[Array, ...]:
        power, log_scale, root, _, _ = state
        (power, log_norm), root = _balanced(power @ power), root / 2
        radius, residual = _leading_pair(power)
        # A double eigenvalue moves by the square root of the residual, and the k-th root shrinks that.
        settled = residual <= jnp.minimum(RADIUS_TOLERANCE / root, 1e-2) ** 2 * radius**3
        return power, log_scale + root * log_norm, root, settled, radius

    first: tuple[Array, ...] = matrix, jnp.zeros(()), jnp.ones(()), jnp.zeros((), bool), jnp.zeros(())
    _, log_scale, root, settled, radius = jax.lax.while_loop(unfinished, square, first)
    return jnp.exp(log_scale) * jnp.where(settled, radius**root, 1)


@spectral_radius.defjvp
def _radius_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """From the leading eigenvalue's left and right vectors. Only gradients need `eig`."""
    eig = functools.partial(
        jax.lax.linalg.eig, compute_left_eigenvectors=True, compute_right_eigenvectors=True
    )
    values, left, right = in_turn(eig)(jax.lax.stop_gradient(primals[0]))
    # `argmax` of float64 fails to compile when x64 is off.
    top = jnp.where(jnp.abs(values) == jnp.abs(values).max(), jnp.arange(len(values)), 0).max()
    value, left, right = values[top], left[:, top].conj(), right[:, top]
    slope = (jnp.sign(value).conj() * jnp.outer(left, right) / (left @ right)).real
    return spectral_radius(*primals), jnp.sum(jnp.where(jnp.isfinite(slope).all(), slope, 0) * tangents[0])


def _leading_pair(matrix: Array) -> tuple[Array, Array]:
    """The radius if at most two eigenvalues were not 0, and a residual that vanishes only if that is so.

    Traces give their sum and product. Traces alone would overlook a cycle, whose eigenvalues cancel.
    """
    total = jnp.trace(matrix)
    product = (total**2 - jnp.sum(matrix * matrix.T)) / 2
    discriminant = total**2 / 4 - product
    radius = jnp.where(discriminant < 0, jnp.sqrt(product), jnp.abs(total) / 2 + jnp.sqrt(discriminant))
    once = matrix @ jnp.sin(1.0 + jnp.arange(len(matrix), dtype=float) ** 2)
    twice = matrix @ once
    return radius, jnp.abs(matrix @ twice - total * twice + product * once).max()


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


@jax.custom_jvp
def lyapunov(matrix: Float64[Array, "d d"], stable: Array) -> tuple[Array, Array]:
    """P = M'PM + I, and whether it was found. It is skipped unless `stable`."""
    eye = jnp.eye(len(matrix))
    total, converged = _doubling(matrix, eye + matrix.T @ matrix, stable)
    return jnp.where(converged, total, eye), converged


@lyapunov.defjvp
def _lyapunov_slope(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Any, Any]:
    total, converged = lyapunov(*primals)
    matrix = jnp.where(converged, primals[0], 0)
    source = matrix.T @ total @ tangents[0]
    slope = jax.lax.custom_linear_solve(
        lambda p: p - matrix.T @ p @ matrix,
        source + source.T,
        solve=lambda _, rhs: _doubling(matrix, rhs + matrix.T @ rhs @ matrix, converged)[0],
        transpose_solve=lambda _, rhs: _doubling(matrix.T, rhs + matrix @ rhs @ matrix.T, converged)[0],
    )
    return (total, converged), (slope, np.zeros((), jax.float0))


def _doubling(matrix: Array, two_terms: Array, stable: Array) -> tuple[Array, Array]:
    """The sum over k of M'^k Q M^k from its first two terms, and whether it converged."""

    def negligible(power: Array) -> Array:
        # The share of the sum still missing is at most |power|^4.
        return jnp.sum(power**2) ** 2 < LYAPUNOV_TOLERANCE

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        _, power, doublings = state
        return stable & ~negligible(power) & (doublings < LYAPUNOV_DOUBLINGS)

    def double(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, power, doublings = state
        power = power @ power
        return total + power.T @ (total @ power), power, doublings + 1

    total, power, _ = jax.lax.while_loop(unfinished, double, (two_terms, matrix, jnp.int32(1)))
    return total, stable & negligible(power) & jnp.isfinite(total).all()


@jax.custom_jvp
def inverse(matrix: Float64[Array, "d d"]) -> Array:
    return in_turn(jnp.linalg.inv)(matrix)


@inverse.defjvp
def _inverse_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    found = inverse(*primals)
    finite = jnp.where(jnp.isfinite(found).all(), found, 0)
    return found, -finite @ tangents[0] @ finite


def gram(matrix: Float64[Array, "d d"]) -> tuple[Array, Array]:
    """G and s with M M' = s^2 G, safe from overflow. If M is not finite, s is infinite and G is I."""
    size = jnp.abs(jax.lax.stop_gradient(matrix)).max()
    finite = jnp.isfinite(matrix).all()
    usable = finite & (size > 0)
    unit = jnp.where(usable, matrix / jnp.where(usable, size, 1), jnp.eye(len(matrix)))
    return unit @ unit.T, jnp.where(finite, size, jnp.inf)


def operator_norm(matrix: Float64[Array, "d d"]) -> Array:
    square, size = gram(matrix)
    return size * jnp.sqrt(extreme_eigenvalues(square)[1])


@jax.custom_jvp
def extreme_eigenvalues(matrix: Float64[Array, "d d"]) -> tuple[Array, Array]:
    """The least and the greatest eigenvalue of the symmetric part."""
    if not placement.on_cpu() or len(matrix) < BISECTION_SIZE:
        spectrum = in_turn(jnp.linalg.eigvalsh)(matrix)
        return spectrum[0], spectrum[-1]
    # On a CPU `eigvalsh` spends most of its time on eigenvectors, which it then discards.
    diagonal, beside = in_turn(lambda one: jax.lax.linalg.tridiagonal((one + one.T) / 2)[1:3])(matrix)
    top = jax.vmap(_top_of_tridiagonal, (0, None))(jnp.stack([-diagonal, diagonal]), beside)
    return -top[0], top[1]


@extreme_eigenvalues.defjvp
def _extreme_slopes(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    vectors = in_turn(jnp.linalg.eigh)(jax.lax.stop_gradient(primals[0]))[1]
    return extreme_eigenvalues(*primals), tuple(v @ tangents[0] @ v for v in (vectors[:, 0], vectors[:, -1]))


def _top_of_tridiagonal(diagonal: Float64[Array, " d"], beside: Float64[Array, " d-1"]) -> Array:
    """By bisection: s lies above the spectrum if and only if every pivot of s I - T is positive."""
    entries = diagonal, jnp.pad(beside, (1, 0))

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2

        def eliminate(pivot: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
            return jnp.where(pivot > 0, middle - entry[0] - entry[1] * (entry[1] / pivot), 0), None

        above = jax.lax.scan(eliminate, jnp.ones_like(middle), entries)[0] > 0
        return jnp.where(above, low, middle), jnp.where(above, middle, high)

    low = diagonal.max()
    return jax.lax.fori_loop(0, 54, halve, (low, low + 2 * jnp.abs(beside).max()))[1]
