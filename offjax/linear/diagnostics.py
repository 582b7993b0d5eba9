"""Why FQI or LSTD will fail on these moments, known before any truth (Perdomo et al., 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp

from offjax.linear import spectra
from offjax.linear.moments import Moments
from offjax.linear.precision import as_array, in_float64
from offjax.linear.system import RANK_TOLERANCE, System, checked, eigen_system, over_ridges, whiten

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Int32

# Dropping directions that hold only rounding error leaks less than 1e-12.
LEAK_TOLERANCE = 1e-8


class Diagnostics(NamedTuple):
    """Properties of W = gamma K^-1/2 X K^-1/2, with K = C + ridge I.

    A quantity that does not exist is infinite. If the moments are not finite, all are NaN and the rank is 0.
    """

    spectral_radius: Float[Array, "*ridge"]  # FQI is stable if and only if this is below 1
    sigma_min: Float[Array, "*ridge"]  # of I - W; LSTD amplifies noise by its inverse
    lyapunov_norm: Float[Array, "*ridge"]  # of P = W'PW + I
    lyapunov_cond: Float[Array, "*ridge"]
    shift: Float[Array, "*ridge"]  # top eigenvalue of the next features' whitened second moment
    kappa: Float[Array, "*ridge"]  # top eigenvalue of (W + W') / 2
    rank: Int32[Array, "*ridge"]  # of C
    leak: Float[Array, "*ridge"]  # share of the next features' energy outside the span of C
    scaled_rank: Int32[Array, "*ridge"]  # of C with unit diagonal; above `rank` if a feature is too small
    start_shift: Float[Array, "*ridge"] | None = None  # `shift` for the start features
    start_leak: Float[Array, "*ridge"] | None = None


def diagnose(
    m: Moments,
    gamma: ArrayLike = 0.99,
    ridge: ArrayLike = 1e-4,
    start: Float[ArrayLike, "n d"] | None = None,
) -> Diagnostics:
    """Describe the estimator at this ridge. `start` holds features of the states to be evaluated.

    >>> from offjax import moments
    >>> round(diagnose(moments([[1.0]], [[2.0]], [1.0]), gamma=0.9, ridge=0).spectral_radius.item(), 5)
    1.8
    """
    arguments, starts = checked(m, gamma, ridge), as_array(start)
    if starts is not None and (starts.ndim not in (1, 2) or starts.shape[-1] != len(m.reward)):
        raise ValueError(f"start must have shape (rows, {len(m.reward)}), but has {starts.shape}")
    return _diagnose(*arguments, starts)


@in_float64(narrow=True)
def _diagnose(m: Moments, gamma: Array, ridge: Array, start: Array | None) -> Diagnostics:
    return describe(eigen_system(m, gamma), m, ridge, start)


def describe(system: System, m: Moments, ridge: Array, start: Array | None) -> Diagnostics:
    following = system.rotate(m.next_cov / m.count)
    if start is not None:
        start = jnp.atleast_2d(start).astype(float) @ system.basis
        start = start.T @ start / len(start)
    scaled_rank = _scaled_rank(jnp.where(system.finite, m.cov, 0))

    def at(ridge: Array) -> Diagnostics:
        usable = system.usable(ridge)
        scale = jnp.where(usable, system.scale(ridge), 0)
        operator = whiten(system.backup, scale)
        radius = spectra.spectral_radius(operator)
        solution, converged = spectra.lyapunov(operator, radius < 1)
        # Dropped directions take a value that lies within the spectrum of the kept ones.
        sizes = jnp.linalg.eigvalsh(_fill(solution, scale))
        shift, leak = _shift(system, following, scale)
        start_shift, start_leak = (None, None) if start is None else _shift(system, start, scale)
        gap = jnp.eye(len(scale)) - operator
        found = Diagnostics(
            spectral_radius=radius,
            sigma_min=spectra.sigma_min(gap + jnp.diag(jnp.where(scale > 0, 0, jnp.linalg.norm(gap)))),
            lyapunov_norm=jnp.where(converged, sizes[-1], jnp.inf),
            lyapunov_cond=jnp.where(converged, sizes[-1] / sizes[0], jnp.inf),
            shift=shift,
            kappa=spectra.top_eigenvalue(_fill(operator, scale)),
            rank=system.span.sum(dtype=jnp.int32),
            leak=leak,
            scaled_rank=scaled_rank,
            start_shift=start_shift,
            start_leak=start_leak,
        )
        return Diagnostics(*(None if value is None else _unless(usable, value) for value in found))

    return over_ridges(at, ridge)


def _unless(usable: Array, value: Array) -> Array:
    return jnp.where(usable, value, jnp.nan if jnp.issubdtype(value.dtype, jnp.floating) else 0)


def _fill(matrix: Array, scale: Array) -> Array:
    # The last direction is the strongest, so it is kept if any is.
    return jnp.where(jnp.diag(scale == 0), matrix[-1, -1], matrix)


def _shift(system: System, second_moment: Array, scale: Array) -> tuple[Array, Array]:
    """The shift coefficient of a rotated second moment, and its leak."""
    finite = jnp.isfinite(second_moment).all()
    second_moment = jnp.where(finite, second_moment, 0)
    energy = jnp.maximum(jnp.diag(second_moment), 0)
    share = energy / jnp.where(energy.sum() > 0, energy.sum(), 1)
    unseen = jnp.where(scale > 0, 0, share).sum() > LEAK_TOLERANCE
    shift = jnp.where(unseen, jnp.inf, spectra.top_eigenvalue(whiten(second_moment, scale)))
    return _unless(finite, shift), _unless(finite, jnp.where(system.span, 0, share).sum())


def _scaled_rank(cov: Array) -> Array:
    diagonal = jnp.diag(cov)
    spectrum = jnp.linalg.eigvalsh(whiten(cov, jnp.where(diagonal > 0, diagonal**-0.5, 0)))
    return jnp.sum(spectrum > RANK_TOLERANCE * spectrum[-1], dtype=jnp.int32)
