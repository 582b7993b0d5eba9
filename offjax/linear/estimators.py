"""LSTD and fitted Q-iteration.

With mean moments C = E[x x'], X = E[x y'] and b = E[x r], and K = C + ridge I. At ridge 0 both work
in the span of the data, which is the limit of a vanishing ridge.
"""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve

from offjax.linear.moments import Moments
from offjax.linear.placement import in_turn
from offjax.linear.precision import in_float64
from offjax.linear.system import System, at_each_ridge, at_ridges, checked, whiten

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Int32

# Below this smallest singular value of I - W, relative to 1 + |W|, LSTD would only amplify rounding.
SINGULAR_TOLERANCE = 1e-10


class Status(enum.IntEnum):
    """How a fit ended. Compare with it directly: `fit.status == Status.OK`."""

    OK = 0
    DIVERGED = 1
    SINGULAR = 2
    NOT_FINITE = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")

    @property
    def message(self) -> str:
        return (
            "The fit is numerically sound.",
            "FQI's steps were still growing when it stopped. Try a larger ridge, LSTD, or more target data.",
            "The data does not determine a fixed point. Try a positive ridge or more target data.",
            "The moments are empty or not finite, or the ridge is invalid. Check the rows for NaN.",
        )[self]


class Fit(NamedTuple):
    """Q(s, a) is `phi(s, a) @ theta`. Theta is NaN when the status is singular or not finite."""

    theta: Float[Array, "*ridge d"]
    status: Int32[Array, "*ridge"]
    path: Float[Array, "*ridge records d"] | None = None


def lstd(m: Moments, gamma: ArrayLike = 0.99, ridge: ArrayLike = 1e-4) -> Fit:
    """Least-squares temporal difference: theta = (K - gamma X)^-1 b (Bradtke and Barto, 1996).

    >>> from offjax import moments
    >>> lstd(moments([[1.0]], [[1.0]], [1.0]), gamma=0.5, ridge=0).theta.item()
    2.0
    """
    return _lstd(*checked(m, gamma, ridge))


def fqi(
    m: Moments, gamma: ArrayLike = 0.99, ridge: ArrayLike = 1e-4, rounds: int = 1000, every: int | None = None
) -> Fit:
    """Fitted Q-iteration: theta <- K^-1 (b + gamma X theta) from theta = 0 (Ernst et al., 2005).

    With `every`, `fit.path` holds theta after rounds `every`, `2 * every`, and so on.

    >>> from offjax import moments
    >>> fqi(moments([[1.0]], [[1.0]], [1.0]), gamma=0.5, ridge=0, rounds=3, every=1).path.ravel().tolist()
    [1.0, 1.5, 1.75]
    """
    if rounds < 1 or not 1 <= (rounds if every is None else every) <= rounds:
        raise ValueError(f"need 1 <= every <= rounds, but got every={every} and rounds={rounds}")
    return _fqi(*checked(m, gamma, ridge), rounds=rounds, every=every)


@in_float64(narrow=True)
def _lstd(m: Moments, gamma: Array, ridge: Array) -> Fit:
    return at_each_ridge(solve_lstd, m, gamma, ridge)


@in_float64(narrow=True)
def _fqi(m: Moments, gamma: Array, ridge: Array, *, rounds: int, every: int | None) -> Fit:
    def solve(system: System, ridges: Array) -> Fit:
        fit = iterate_fqi(system, ridges, rounds, every)
        theta, path = jax.tree.map(lambda rows: rows @ system.basis.vectors.T, (fit.theta, fit.path))
        return Fit(theta, fit.status, path)

    return at_ridges(solve, m, gamma, ridge)


def solve_lstd(system: System, ridge: Array) -> Fit:
    scale = system.basis.scale(ridge)
    operator = whiten(system.backup, scale)
    factors = in_turn(lu_factor)(jax.lax.stop_gradient(jnp.eye(len(scale)) - operator))
    singular = ~(_least_gain(factors) > SINGULAR_TOLERANCE * (1 + jnp.abs(operator).max()))
    whitened = jax.lax.custom_linear_solve(
        lambda z: scale * system.ridged(scale * z, ridge) - operator @ z,
        scale * system.reward,
        solve=lambda _, rhs: _solve(factors, rhs),
        transpose_solve=lambda _, rhs: _solve(factors, rhs, trans=1),
    )
    status = _status(system.usable(ridge), singular, Status.SINGULAR)
    return Fit(jnp.where(status == Status.OK, system.basis.vectors @ (scale * whitened), jnp.nan), status)


def _solve(factors: tuple[Array, Array], rhs: Array, trans: int = 0) -> Array:
    return in_turn(lambda factors, rhs: lu_solve(factors, rhs, trans))(factors, rhs)


def _least_gain(factors: tuple[Array, Array]) -> Array:
    """The smallest singular value from above, by one step of inverse iteration: sharp when it is tiny."""
    probe = _solve(factors, jnp.sin(1.0 + jnp.arange(len(factors[0]), dtype=float) ** 2), trans=1)
    return jnp.linalg.norm(probe) / jnp.linalg.norm(_solve(factors, probe))


def iterate_fqi(system: System, ridges: Array, rounds: int, every: int | None) -> Fit:
    """The fit, in the system's basis. Each round is one matrix product for all ridges.

    Powers of the operator would lose accuracy.
    """
    scale = jax.vmap(system.basis.scale)(ridges)
    backup, stride = system.backup.T, every or rounds
    # The rounds at the start, halfway and at the end over which the steps' peaks are taken.
    window = max(rounds // 10, 1)
    starts = np.array([0, (rounds + 1) // 2 - window, rounds - window])[:, None, None]

    def regress(state: _Progress, _: None) -> tuple[_Progress, None]:
        theta = jax.lax.custom_linear_solve(
            lambda v: system.ridged(v, ridges[:, None]),
            system.reward[None] + state.theta @ backup,
            solve=lambda _, rhs: scale**2 * rhs,
            symmetric=True,
        )
        step = jnp.abs(jax.lax.stop_gradient(theta - state.theta))[None]
        watched = (starts <= state.done) & (state.done < starts + window)
        return _Progress(theta, jnp.maximum(state.peaks, jnp.where(watched, step, 0)), state.done + 1), None

    def record(state: _Progress, _: None) -> tuple[_Progress, Array]:
        state = jax.lax.scan(regress, state, length=stride)[0]
        return state, state.theta

    state = _Progress(jnp.zeros_like(scale), jnp.zeros((3, *scale.shape)), jnp.zeros((), int))
    state, path = jax.lax.scan(record, state, length=rounds // stride)
    if rounds % stride:
        state = jax.lax.scan(regress, state, length=rounds % stride)[0]
    usable = system.usable(ridges)
    status = _status(usable, _diverged(state.peaks / jnp.where(scale > 0, scale, 1)[None]), Status.DIVERGED)
    path = jnp.where(usable[:, None, None], path.swapaxes(0, 1), jnp.nan)
    return Fit(jnp.where(usable[:, None], state.theta, jnp.nan), status, path if every else None)


class _Progress(NamedTuple):
    theta: Float[Array, "ridge d"]
    peaks: Float[Array, "3 ridge d"]
    done: Array


def _diverged(peaks: Float[Array, "3 ridge d"]) -> Array:
    """Whether the steps overflowed, or were still growing and had doubled since the start or halfway.

    Peaks over windows see through oscillation, and steps near rounding error never count.
    """
    first, middle, last = peaks.max(-1)
    growing = (last > 1.01 * middle) & (last > 2 * jnp.minimum(first, middle)) & (last > 1e-7 * first)
    return growing | ~jnp.isfinite(peaks[-1]).all(-1)


def _status(usable: Array, failed: Array, failure: Status) -> Array:
    return jnp.where(usable, jnp.where(failed, int(failure), 0), int(Status.NOT_FINITE)).astype(jnp.int32)
