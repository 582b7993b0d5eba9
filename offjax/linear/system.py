"""The regression that estimators and diagnostics share, in a basis where C + ridge I is diagonal.

In the eigenbasis of C every ridge is a diagonal shift, so one decomposition serves them all. But its
error is relative to the largest feature. A ridge too small to cover that error, and 0 above all, is
solved alone with every feature scaled to the same size, so that units do not matter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cholesky, solve_triangular

from offjax.linear.moments import Moments, checked_moments
from offjax.linear.placement import each, in_turn, when
from offjax.linear.precision import as_numbers
from offjax.linear.tangents import last_derivative

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float64

# With features scaled to one size, eigenvalues below this share of the largest are taken for rounding error.
RANK_TOLERANCE = 1e-12
# Ridges above this share of the trace of C use its eigenbasis together.
SHARED_RIDGE = 1e-13
# A ridge above this share of the trace dominates rounding error, so nothing need be dropped.
RIDGE_TOLERANCE = 1e-14
# How far the choice of the least theta may disturb the whitening.
WHITENING_TOLERANCE = 1e-8


class Basis(NamedTuple):
    """Directions in which C + ridge I is diagonal. Any that are dropped come first."""

    vectors: Float64[Array, "d d"]
    spectrum: Float64[Array, " d"]  # that diagonal
    ridge: Float64[Array, ""]
    kept: Bool[Array, " d"]  # not mere rounding error
    dead: Bool[Array, " d"]  # the axis of a feature that is always 0

    def scale(self, ridge: Array | float) -> Float64[Array, " d"]:
        """The diagonal of (C + ridge I)^-1/2, and 0 for dropped directions. A constant to autodiff."""
        diagonal = self.spectrum + (jax.lax.stop_gradient(ridge) - self.ridge)
        return jnp.where(self.kept, jax.lax.rsqrt(jnp.where(self.kept, diagonal, 1)), 0)

    def rotate(self, matrix: Array) -> Array:
        return self.vectors.T @ matrix @ self.vectors


class System(NamedTuple):
    """Mean moments. Where `finite` is false the other fields are harmless stand-ins."""

    basis: Basis
    cov: Float64[Array, "d d"]  # as it came; the next two are in the basis
    backup: Float64[Array, "d d"]  # gamma times the cross moment
    reward: Float64[Array, " d"]
    finite: Bool[Array, ""]

    def ridged(self, rows: Array, ridge: Array) -> Array:
        """Rows times C + ridge I, in the basis. Solves need only its diagonal, but gradients need it all."""
        theta = rows @ self.basis.vectors.T
        return (theta @ self.cov + ridge * theta) @ self.basis.vectors

    def follow_whitening(self, rows: Array, ridge: Array) -> Array:
        """Whitened rows as they are, but with the gradient of the whitening, which `scale` lacks."""
        scale = self.basis.scale(ridge)
        return _follow(rows, self.ridged(jnp.diag(scale), ridge) * scale[None])

    def whiten(self, matrix: Array, ridge: Array) -> Array:
        """K^-1/2 M K^-1/2 with its full gradient, for a matrix M in the basis."""
        whitened = whiten(matrix, jnp.where(self.usable(ridge), self.basis.scale(ridge), 0))
        return self.follow_whitening(self.follow_whitening(whitened, ridge).T, ridge).T

    def usable(self, ridge: Array) -> Bool[Array, "..."]:
        return self.finite & jnp.isfinite(ridge) & (ridge >= 0)


@jax.custom_jvp
def _follow(rows: Array, identity: Array) -> Array:
    """Rows times the inverse square root of a matrix whose value is the identity."""
    return rows


@_follow.defjvp
def _follow_slope(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    rows, _ = last_derivative(*primals)
    return rows, tangents[0] - rows @ tangents[1] / 2


def at_ridges(solve: Callable[[System, Array], Any], m: Moments, gamma: Array, ridge: Array) -> Any:
    """`solve(system, ridges)`, whose results lead with the ridge, for a scalar or a 1-D ridge."""

    # Out here, XLA computes it once for all the kernels that one program calls on these moments.
    shared = eigen_system(m, gamma, alone=False)

    def in_basis(ridges: Array, alone: Array | bool) -> Any:
        return solve(_either(alone, lambda: eigen_system(m, gamma, ridges[0]), lambda: shared), ridges)

    found = in_passes(in_basis, m, jnp.atleast_1d(ridge))
    return found if ridge.ndim else jax.tree.map(lambda leaf: leaf[0], found)


def at_each_ridge(solve: Callable[[System, Array], Any], m: Moments, gamma: Array, ridge: Array) -> Any:
    """The same where `solve` takes one ridge."""
    return at_ridges(lambda system, ridges: each(lambda one: solve(system, one), ridges), m, gamma, ridge)


def in_passes(solve: Callable[[Array, Array | bool], Any], m: Moments, ridges: Array) -> Any:
    """`solve(ridges, alone)` once for the ridges that share a basis, and once for each that cannot.

    All passes run one program, so a ridge that is alone is repeated to fill the array.
    """
    if len(ridges) == 1:
        return solve(ridges, True)
    trace = jax.lax.stop_gradient(jnp.trace(m.cov) / m.count)
    alone = (ridges >= 0) & (ridges <= SHARED_RIDGE * trace)
    solve = jax.jit(solve)  # traced once, for the shapes and for the loop

    def run(found: Any, index: Array) -> tuple[Any, None]:
        own = index < len(ridges)
        wanted = jnp.where(own, alone & (jnp.arange(len(ridges)) == index), ~alone)
        given = jnp.where(wanted, ridges, jnp.where(wanted, ridges, 0).max())
        return when(wanted, lambda: solve(given, own), found), None

    blank = jax.tree.map(
        lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(solve, ridges, alone[0])
    )
    return jax.lax.scan(run, blank, jnp.arange(len(ridges) + 1))[0]


def eigen_system(m: Moments, gamma: Array, ridge: Array | float = 0.0, alone: Array | bool = True) -> System:
    """The system for this ridge alone, or else for any ridge that may share a basis."""
    cov, backup, reward = m.cov / m.count, gamma * m.cross / m.count, m.reward / m.count
    finite = jnp.isfinite(cov).all() & jnp.isfinite(backup).all() & jnp.isfinite(reward).all()
    # A batched decomposition that meets a NaN may fail as a whole.
    cov, backup, reward = (jnp.where(finite, part, 0) for part in (cov, backup, reward))
    # Any fixed basis gives the same theta, and eigh has no gradient at repeated eigenvalues.
    fixed, ridge = jax.lax.stop_gradient((cov, jnp.asarray(ridge, float)))

    basis = _either(alone, lambda: _own_basis(fixed, ridge), lambda: _shared_basis(fixed))
    return System(basis, cov, basis.rotate(backup), reward @ basis.vectors, finite)


def _either(flag: Array | bool, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """A `cond` that traces only one branch if the flag is known."""
    if isinstance(flag, bool):
        return if_true() if flag else if_false()
    return jax.lax.cond(flag, if_true, if_false)


def _shared_basis(cov: Array) -> Basis:
    spectrum, vectors = in_turn(jnp.linalg.eigh)(cov)
    everywhere = jnp.ones(len(cov), bool)
    return Basis(vectors, jnp.maximum(spectrum, 0), jnp.zeros(()), kept=everywhere, dead=~everywhere)


def _own_basis(cov: Array, ridge: Array) -> Basis:
    basis, whole = _triangular(cov, ridge)
    return when(~whole, lambda: _least_norm(decompose(cov, ridge), cov), basis)


def _triangular(cov: Array, ridge: Array) -> tuple[Basis, Array]:
    """A basis by Cholesky, which is cheap and blind to units, and whether `decompose` would drop nothing."""
    d = len(cov)
    ridged = cov + ridge * jnp.eye(d)
    vectors = in_turn(lambda a: solve_triangular(cholesky(a), jnp.eye(d)))(ridged)
    # Scaled to a unit diagonal, the spectrum lies between the inverse of this and d.
    inverse_trace = jnp.sum(jnp.diag(ridged)[:, None] * vectors**2)
    covered = ridge > SHARED_RIDGE * jnp.trace(cov)
    whole = jnp.isfinite(inverse_trace) & (covered | (d * inverse_trace * RANK_TOLERANCE < 1))
    return Basis(vectors, jnp.ones(d), ridge, jnp.ones(d, bool), jnp.zeros(d, bool)), whole


def decompose(cov: Array, ridge: Array | float = 0.0) -> Basis:
    """The span of a finite covariance plus a ridge, found in a way that no feature's units can change."""
    diagonal, d = jnp.diag(cov) + ridge, len(cov)
    live = diagonal > 0
    per_unit = jax.lax.rsqrt(jnp.where(live, diagonal, 1))
    # Distinct negative eigenvalues keep dead features on their own axes, where no rounding can reach them.
    shift = jnp.where(live, ridge, -2 - jnp.arange(d, dtype=float) / d)
    spectrum, vectors = in_turn(jnp.linalg.eigh)(whiten(cov + jnp.diag(shift), per_unit))
    dead = jnp.arange(d) < jnp.sum(~live)
    vectors = jnp.where(dead[None], jnp.round(vectors), jnp.where(live[:, None], vectors, 0))
    spectrum = jnp.maximum(spectrum, ridge * per_unit.min() ** 2)
    kept = (ridge > RIDGE_TOLERANCE * jnp.trace(cov)) | (spectrum > RANK_TOLERANCE * spectrum[-1])
    return Basis(per_unit[:, None] * vectors, spectrum, jnp.asarray(ridge, float), kept, dead)


def dropped_axes(vectors: Array, kept: Array) -> Array:
    """Orthonormal columns that span the dropped vectors, which come first, and then columns of zeros."""
    return jnp.where(kept[None], 0, in_turn(jnp.linalg.qr)(vectors)[0])


def _least_norm(basis: Basis, cov: Array) -> Basis:
    """Kept vectors made orthogonal to the dropped ones, so that theta is the limit of a vanishing ridge.

    This changes no value on the data, unless the dropped directions are only nearly unused or units are
    far apart. There the limit is lost in rounding, and the vectors stay as they are.
    """
    axes = dropped_axes(basis.vectors, basis.kept)
    vectors = jnp.where(basis.kept[None], basis.vectors - axes @ (axes.T @ basis.vectors), basis.vectors)
    whitener = vectors * basis.scale(basis.ridge)[None]
    error = whitener.T @ (cov @ whitener + basis.ridge * whitener) - jnp.diag(basis.kept.astype(float))
    harmless = (jnp.abs(error) < WHITENING_TOLERANCE).all()
    return basis._replace(vectors=jnp.where(harmless, vectors, basis.vectors))


def whiten(matrix: Array, scale: Array) -> Array:
    return scale[:, None] * matrix * scale[None, :]


def checked(m: Moments, gamma: Any, ridge: Any) -> tuple[Moments, Any, Any]:
    """A kernel's arguments as float arrays, refused if wrong in a way that shows before tracing."""
    if np.ndim(checked_moments(m).count):
        raise ValueError(f"these moments are stacked as {m.count.shape}; use jax.vmap or offjax.mix")
    gamma, ridge = as_numbers(gamma, "gamma"), as_numbers(ridge, "ridge")
    if gamma.ndim or ridge.ndim > 1:
        raise ValueError(f"gamma must be a scalar and ridge at most 1-D, not {gamma.shape} and {ridge.shape}")
    if not ridge.size:
        raise ValueError("ridge must hold at least one number, but is empty")
    if isinstance(gamma, np.ndarray) and not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be between 0 and 1, but is {gamma}")
    if isinstance(ridge, np.ndarray) and (ridge < 0).any():
        raise ValueError(f"ridge must not be negative, but is {ridge.min()}")
    gamma, ridge = (x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float) for x in (gamma, ridge))
    return m, gamma, ridge
