"""What moments cannot tell, from a second pass over rows: leverages, variances and completeness."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from offjax.linear import spectra
from offjax.linear.diagnostics import escapes, unless
from offjax.linear.moments import Moments, checked_rows, clean_rows
from offjax.linear.precision import in_float64
from offjax.linear.system import System, at_each_ridge, checked

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Shaped

CHUNK_ROWS = 4096


class RowDiagnostics(NamedTuple):
    """Properties of the whitened features x = K^-1/2 phi and y = K^-1/2 next_phi, with K = C + ridge I.

    At ridge 0, what depends on features outside the span of C is infinite. A broken row makes all NaN.
    """

    leverage: Float[Array, "*ridge"]  # the largest |x|
    next_leverage: Float[Array, "*ridge"]  # the largest |y|
    cov_variance: Float[Array, "*ridge"]  # the matrix variance of x x'
    cross_variance: Float[Array, "*ridge"]  # the matrix variance of x y'
    completeness_residual: Float[Array, "*ridge"]  # RMS error of regressing y'v on x, for the worst unit v
    reward_residual: Float[Array, "*ridge"]  # RMS error of regressing the reward on x


class _Sums(NamedTuple):
    """Weighted sums over rows. Features are whitened, except in the energies."""

    weight: Array
    energy: Array  # by direction
    next_energy: Array
    cov: Array
    cross: Array
    x_by_x: Array  # |x|^2 x x'
    x_by_y: Array  # |y|^2 x x'
    y_by_x: Array  # |x|^2 y y'
    missed_next: Array
    missed_reward: Array


def diagnose_rows(
    m: Moments,
    phi: Shaped[ArrayLike, "n d"],
    next_phi: Shaped[ArrayLike, "n d"],
    reward: Shaped[ArrayLike, " n"],
    terminated: Shaped[ArrayLike, " n"] | None = None,
    weight: Shaped[ArrayLike, " n"] | None = None,
    *,
    ridge: ArrayLike = 1e-4,
) -> RowDiagnostics:
    """Whiten and regress with `m`, and measure on these rows: those behind `m`, a sample, or held-out ones.

    Both residuals are 0 under Bellman completeness if the rows hold *expected* next features and rewards.
    Drawn ones add their noise.

    >>> from offjax import moments
    >>> rows = [[1.0, 0.0]] * 3 + [[0.0, 1.0]], [[1.0, 0.0]] * 4, [0.0] * 4
    >>> diagnose_rows(moments(*rows), *rows, ridge=0).leverage.item()
    2.0
    """
    m, gamma, ridge = checked(m, 1.0, ridge)
    columns = checked_rows(phi, next_phi, reward, terminated, weight)
    if columns[0].shape[1] != len(m.reward) or not len(columns[0]):
        raise ValueError(f"phi must have shape (rows >= 1, {len(m.reward)}), but has {columns[0].shape}")
    return _diagnose_rows(m, gamma, ridge, columns)


@in_float64(widen=False, narrow=True)
def _diagnose_rows(m: Moments, gamma: Array, ridge: Array, columns: tuple[Array, ...]) -> RowDiagnostics:
    return at_each_ridge(
        lambda system, one: _describe_rows(system, one, columns), m, gamma, ridge.astype(float)
    )


def _describe_rows(system: System, ridge: Array, columns: tuple[Array, ...]) -> RowDiagnostics:
    sums, peaks = _second_pass(system, ridge, columns)
    usable = system.usable(ridge) & jnp.stack([jnp.isfinite(s / sums.weight).all() for s in sums]).all()
    mean = jax.tree.map(lambda total: jnp.where(usable, total / sums.weight, 0), sums)
    spreads = [
        mean.x_by_x - mean.cov @ mean.cov,
        mean.x_by_y - mean.cross @ mean.cross.T,
        mean.y_by_x - mean.cross.T @ mean.cross,
        mean.missed_next,
    ]
    tops = jnp.maximum(jax.vmap(spectra.extreme_eigenvalues)(jnp.stack(spreads))[1], 0)
    x_escapes, y_escapes = escapes(mean.energy, system.basis), escapes(mean.next_energy, system.basis)
    found = RowDiagnostics(
        leverage=jnp.where(x_escapes, jnp.inf, _root(peaks[0])),
        next_leverage=jnp.where(y_escapes, jnp.inf, _root(peaks[1])),
        cov_variance=jnp.where(x_escapes, jnp.inf, tops[0]),
        cross_variance=jnp.where(x_escapes | y_escapes, jnp.inf, jnp.maximum(tops[1], tops[2])),
        completeness_residual=jnp.where(y_escapes, jnp.inf, _root(tops[3])),
        reward_residual=_root(mean.missed_reward),
    )
    return jax.tree.map(lambda value: unless(usable, value), found)


def _root(square: Array) -> Array:
    """With a gradient of 0 at 0, where an infinite one would spoil every other quantity's."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def _second_pass(system: System, ridge: Array, columns: tuple[Array, ...]) -> tuple[_Sums, Array]:
    """The sums, and the largest squared norms of x and y. Only one chunk is ever held in float64."""
    n = len(columns[0])
    chunk = min(n, CHUNK_ROWS)
    scale = system.basis.scale(ridge)
    next_fit, reward_fit = (
        system.whiten(system.backup, ridge),
        system.follow_whitening(scale * system.reward, ridge),
    )

    def measure(first: Array) -> tuple[_Sums, Array]:
        # The last chunk is moved back to fit, and the rows that it repeats get weight 0.
        offset = jnp.minimum(first, n - chunk)
        rows = jax.tree.map(lambda column: jax.lax.dynamic_slice_in_dim(column, offset, chunk), columns)
        x, y, r, weight = clean_rows(*rows, dtype=jnp.float64)
        w = jnp.where(
            offset + jnp.arange(chunk, dtype=jnp.int32) >= first, 1.0 if weight is None else weight, 0.0
        )
        x, y = x @ system.basis.vectors, y @ system.basis.vectors
        energies = w @ x**2, w @ y**2
        x, y = (system.follow_whitening(z * scale[None], ridge) for z in (x, y))
        x_size, y_size = (x**2).sum(1), (y**2).sum(1)
        missed = y - x @ next_fit
        terms = (x, w, x), (x, w, y), (x, w * x_size, x), (x, w * y_size, x), (y, w * x_size, y)
        grams = [(left * by[:, None]).T @ right for left, by, right in (*terms, (missed, w, missed))]
        sums = _Sums._make([w.sum(), *energies, *grams, w @ (r - x @ reward_fit) ** 2])
        return sums, jnp.where(w[None] > 0, jnp.stack([x_size, y_size]), 0).max(1)

    def add(total: _Sums, first: Array) -> tuple[_Sums, Array]:
        sums, peaks = measure(first)
        return jax.tree.map(jnp.add, total, sums), peaks

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, jnp.int32(0))[0])
    sums, peaks = jax.lax.scan(add, zero, jnp.arange(0, n, chunk, jnp.int32))
    return sums, peaks.max(0)
