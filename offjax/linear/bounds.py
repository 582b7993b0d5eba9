"""Error bounds with explicit constants (Perdomo et al., 2022), and FQI's exact error (Wang et al., 2021).

The bounds are for ridge 0. They limit |C^1/2 (theta - theta*)|, the RMS error of Q over the data, provided
that Q is linear in the features. Given a sample's moments for the population's, they are only estimates.

W is the whitened operator of `diagnose`, u = C^-1/2 b and z = C^1/2 theta*.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear import spectra
from offjax.linear.diagnostics import LEAK_TOLERANCE, Diagnostics, describe, unless
from offjax.linear.estimators import solve_lstd
from offjax.linear.moments import Moments
from offjax.linear.placement import in_turn
from offjax.linear.precision import as_array, in_float64
from offjax.linear.rows import RowDiagnostics
from offjax.linear.system import RANK_TOLERANCE, System, at_each_ridge, checked, eigen_system, whiten

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Bool, Float


class Bound(NamedTuple):
    """An upper bound. Where its conditions fail it is infinite and prints as "no guarantee"."""

    value: Float[Array, "*batch"]
    guaranteed: Bool[Array, "*batch"]

    def __repr__(self) -> str:
        if not isinstance(self.value, np.ndarray | jax.Array) or isinstance(self.value, jax.core.Tracer):
            return f"Bound({self.value!r}, {self.guaranteed!r})"
        return np.array2string(np.asarray(self.value), formatter={"float_kind": _in_words})


class SamplingErrors(NamedTuple):
    """How far one regression on a sample is from the population's. Infinite if nothing can be said."""

    operator: Float[Array, "*batch"]  # eps_op = |C^1/2 (gamma Chat^-1 Xhat) C^-1/2 - W|
    reward: Float[Array, "*batch"]  # eps_r = |C^1/2 Chat^-1 bhat - u|


class FqiBounds(NamedTuple):
    """With p the Lyapunov norm, and a and beta such that |W^k| <= a beta^k."""

    direct: Bound  # needs beta + a eps_op < 1; usually the tightest
    theorem: Bound  # Theorem 1; needs eps_op <= 1 / (6 p^2)
    lemma: Bound  # Lemma 3.3; needs eps_op <= (1 - beta) / (2 a)


class LstdBounds(NamedTuple):
    direct: Bound  # needs eps_op < sigma_min
    theorem: Bound  # Theorem 2; needs eps_op <= sigma_min / 2


class ErrorParts(NamedTuple):
    """Three vectors that add up to theta - theta* after T rounds, with A = gamma K^-1 X."""

    noise: Float[Array, "*ridge d"]  # sum over k < T of A^k K^-1 E[x (r + gamma y'theta* - x'theta*)]
    bias: Float[Array, "*ridge d"]  # the same sum over -ridge theta*; at ridge 0, from unseen directions
    transient: Float[Array, "*ridge d"]  # -A^T theta*, what is left of starting at 0


def sampling_errors(sample: Moments, population: Moments, gamma: ArrayLike = 0.99) -> SamplingErrors:
    """The realised eps_op and eps_r. They are infinite if the sample misses a direction of the population."""
    sample, population, gamma = checked(sample, gamma, 0)[0], *checked(population, gamma, 0)[:2]
    if sample.reward.shape != population.reward.shape:
        raise ValueError(
            f"the sample has {len(sample.reward)} features, the population {len(population.reward)}"
        )
    return _sampling_errors(sample, population, gamma)


def likely_errors(
    population: Moments,
    rows: RowDiagnostics,
    n: ArrayLike,
    gamma: ArrayLike = 0.99,
    delta: float = 0.05,
    reward_bound: float = 1.0,
) -> SamplingErrors:
    """What eps_op and eps_r stay under with probability 1 - delta, for n independent rows (Lemma 2.1).

    `rows` is `diagnose_rows` of the population at ridge 0, and no reward may exceed `reward_bound` in size.
    Rows from one trajectory are not independent.
    """
    n = as_array(n)
    if not 0 < delta < 1:
        raise ValueError(f"delta must be between 0 and 1, but is {delta}")
    if reward_bound < 0:
        raise ValueError(f"reward_bound must not be negative, but is {reward_bound}")
    if isinstance(n, np.ndarray) and (n < 1).any():
        raise ValueError(f"n must be at least 1, but is {n.min()}")
    return _likely_errors(*checked(population, gamma, 0)[:2], rows, n, float(delta), float(reward_bound))


def fqi_bounds(
    population: Moments,
    errors: SamplingErrors,
    gamma: ArrayLike = 0.99,
    rounds: ArrayLike = 1000,
    decay: tuple[ArrayLike, ArrayLike] | None = None,
) -> FqiBounds:
    """Bounds on the error of FQI after `rounds` regressions. `errors` and `rounds` broadcast.

    `decay` is a pair (a, beta) that you know to satisfy |W^k| <= a beta^k, such as (1, gamma sqrt(shift)).
    By default it comes from the Lyapunov solution.
    """
    rounds = as_array(rounds)
    if isinstance(rounds, np.ndarray) and (rounds < 1).any():
        raise ValueError(f"rounds must be at least 1, but is {rounds.min()}")
    return _fqi_bounds(*checked(population, gamma, 0)[:2], errors, rounds, decay)


def lstd_bounds(population: Moments, errors: SamplingErrors, gamma: ArrayLike = 0.99) -> LstdBounds:
    """Bounds on the error of LSTD.

    >>> from offjax import moments
    >>> lstd_bounds(moments([[1.0]], [[1.0]], [1.0]), SamplingErrors(operator=0.3, reward=0.0), gamma=0.5)
    LstdBounds(direct=at most 3, theorem=no guarantee)
    """
    return _lstd_bounds(*checked(population, gamma, 0)[:2], errors)


def decompose_error(
    m: Moments,
    true_theta: Float[ArrayLike, " d"],
    gamma: ArrayLike = 0.99,
    ridge: ArrayLike = 1e-4,
    rounds: int = 1000,
) -> ErrorParts:
    """Split the error of `fqi(m, gamma, ridge, rounds)` exactly by its cause (Wang et al., Lemma 4.1)."""
    arguments, truth = checked(m, gamma, ridge), as_array(true_theta)
    if truth.shape != m.reward.shape:
        raise ValueError(f"true_theta must have shape {m.reward.shape}, but has {truth.shape}")
    if rounds < 1:
        raise ValueError(f"rounds must be at least 1, but is {rounds}")
    return _decompose_error(*arguments, truth, rounds=rounds)


@in_float64(narrow=True)
def _sampling_errors(sample: Moments, population: Moments, gamma: Array) -> SamplingErrors:
    system = eigen_system(population, gamma)
    scale, operator, reward = _whitened(system)
    whitener = system.basis.vectors * scale[None]
    cov = whitener.T @ sample.cov @ whitener / sample.count + jnp.diag(jnp.where(scale > 0, 0.0, 1.0))
    targets = jnp.column_stack([gamma * sample.cross @ whitener, sample.reward])
    fitted = in_turn(jnp.linalg.solve)(cov, whitener.T @ targets / sample.count)
    finite = system.finite & jnp.isfinite(fitted).all()
    least, greatest = spectra.extreme_eigenvalues(jnp.where(finite, cov, 0))
    covered = least > RANK_TOLERANCE * greatest
    fitted = jnp.where(covered, fitted, 0)
    errors = spectra.operator_norm(fitted[:, :-1] - operator), jnp.linalg.norm(fitted[:, -1] - reward)
    return SamplingErrors(*(jnp.where(covered, error, jnp.inf) for error in errors))


@in_float64(narrow=True)
def _likely_errors(
    population: Moments, gamma: Array, rows: RowDiagnostics, n: Array, delta: Array, reward_bound: Array
) -> SamplingErrors:
    system = eigen_system(population, gamma)
    _, operator, reward = _whitened(system)
    d, n = system.basis.kept.sum(dtype=float), n.astype(float)
    matrix_rate, vector_rate = jnp.log(6 * d / delta) / n, jnp.log(84 / delta) / n

    def bernstein(variance: Array, size: Array, rate: Array) -> Array:
        return jnp.sqrt(2 * variance * rate) + 2 * size * rate / 3

    cov_error = bernstein(rows.cov_variance, rows.leverage**2, matrix_rate)
    cross_error = gamma * bernstein(rows.cross_variance, 2 * rows.leverage * rows.next_leverage, matrix_rate)
    reward_error = reward_bound * bernstein(d, 2 * rows.leverage, vector_rate)
    pairs = (cross_error, spectra.operator_norm(operator)), (reward_error, jnp.linalg.norm(reward))
    errors = ((error + cov_error * size) / (1 - cov_error) for error, size in pairs)
    return SamplingErrors(*(_bound(error, cov_error < 1).value for error in errors))


@in_float64(narrow=True)
def _fqi_bounds(
    population: Moments,
    gamma: Array,
    errors: SamplingErrors,
    rounds: Array,
    decay: tuple[Array, Array] | None,
) -> FqiBounds:
    found, u, z = _problem(population, gamma)
    eps_op, eps_r, t = jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in (*errors, rounds)))
    p, spread = found.lyapunov_norm, jnp.sqrt(found.lyapunov_cond)
    a, beta = (spread, jnp.sqrt(jnp.maximum(1 - 1 / p, 0))) if decay is None else jnp.asarray(decay, float)
    q, horizon = beta + a * eps_op, a / (1 - beta)
    direct = a * (1 - q**t) / (1 - q) * (eps_r + eps_op * z) + a * q**t * z
    theorem = spread * p * (3 * eps_r + 6 * spread * p * u * eps_op + 2 * u * jnp.exp(-t / (2 * p)))
    lemma = horizon * (2 * eps_r + 2 * horizon * u * eps_op + u * beta**t)
    stable = found.spectral_radius < 1
    return FqiBounds(
        direct=_bound(direct, stable & (q < 1)),
        theorem=_bound(theorem, stable & (eps_op <= 1 / (6 * p**2))),
        lemma=_bound(lemma, stable & (beta < 1) & (eps_op <= 1 / (2 * horizon))),
    )


@in_float64(narrow=True)
def _lstd_bounds(population: Moments, gamma: Array, errors: SamplingErrors) -> LstdBounds:
    found, u, z = _problem(population, gamma)
    eps_op, eps_r = jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in errors))
    sigma = found.sigma_min
    return LstdBounds(
        direct=_bound((eps_r + eps_op * z) / (sigma - eps_op), eps_op < sigma),
        theorem=_bound(2 * eps_r / sigma + 2 * u * eps_op / sigma**2, eps_op <= sigma / 2),
    )


@in_float64(narrow=True)
def _decompose_error(m: Moments, gamma: Array, ridge: Array, truth: Array, *, rounds: int) -> ErrorParts:
    truth = truth.astype(float)
    zero = jnp.zeros_like(truth)

    def at(system: System, ridge: Array) -> ErrorParts:
        vectors, inverse = system.basis.vectors, system.basis.scale(ridge) ** 2
        coordinates = in_turn(jnp.linalg.inv)(vectors) @ truth
        noise = system.reward + system.backup @ coordinates - truth @ system.cov @ vectors
        shrinkage = jnp.where(inverse > 0, ridge * inverse * (truth @ vectors), coordinates)
        sources = jnp.stack([inverse * noise, -shrinkage, zero])

        def regress(_: Array, parts: Array) -> Array:
            return sources + parts @ system.backup.T * inverse[None]

        parts = jax.lax.fori_loop(0, rounds, regress, jnp.stack([zero, zero, -coordinates]))
        return ErrorParts(*unless(system.usable(ridge), parts @ vectors.T))

    return at_each_ridge(at, m, gamma, ridge)


def _whitened(system: System) -> tuple[Array, Array, Array]:
    """The diagonal of C^-1/2, then W and u."""
    scale = system.basis.scale(0.0)
    return scale, whiten(system.backup, scale), scale * system.reward


def _problem(population: Moments, gamma: Array) -> tuple[Diagnostics, Array, Array]:
    """The diagnostics, |u| and |z|. The norms are NaN unless the population determines theta*."""
    system, no_ridge = eigen_system(population, gamma), jnp.zeros(())
    found = describe(system, population, no_ridge[None], None, system.basis)
    found = jax.tree.map(lambda leaf: leaf[0], found)
    theta = solve_lstd(system, no_ridge).theta
    u, z = jnp.linalg.norm(_whitened(system)[2]), jnp.sqrt(jnp.maximum(theta @ system.cov @ theta, 0))
    determined = jnp.isfinite(z) & (found.leak <= LEAK_TOLERANCE)
    return found, unless(determined, u), unless(determined, z)


def _bound(value: Array, condition: Array) -> Bound:
    guaranteed = condition & jnp.isfinite(value)
    return Bound(jnp.where(guaranteed, value, jnp.inf), guaranteed)


def _in_words(value: np.floating) -> str:
    return f"at most {value:.4g}" if np.isfinite(value) else "no guarantee"
