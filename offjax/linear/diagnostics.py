"""Why FQI or LSTD will fail on these moments, known before any truth (Perdomo et al., 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from offjax.linear import spectra
from offjax.linear.moments import Moments
from offjax.linear.placement import each, when
from offjax.linear.precision import as_numbers, in_float64
from offjax.linear.system import Basis, System, at_ridges, checked, decompose, dropped_axes, whiten

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Int32

# Dropping directions that hold only rounding error leaks less than 1e-12.
LEAK_TOLERANCE = 1e-8
# In a leak, each feature counts for at least this share of the energy, so that small units cannot hide it.
MIN_ENERGY_SHARE = 1e-6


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
    rank: Int32[Array, "*ridge"]  # of C, with every feature scaled to the same size
    leak: Float[Array, "*ridge"]  # share of the next features' energy outside the span of C
    scaled_rank: Int32[Array, "*ridge"]  # the same as `rank`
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
    arguments, starts = checked(m, gamma, ridge), None if start is None else as_numbers(start, "start")
    if starts is not None and (starts.ndim not in (1, 2) or starts.shape[-1] != len(m.reward)):
        raise ValueError(f"start must have shape (rows, {len(m.reward)}), but has {starts.shape}")
    return _diagnose(*arguments, starts)


@in_float64(narrow=True)
def _diagnose(m: Moments, gamma: Array, ridge: Array, start: Array | None) -> Diagnostics:
    return at_ridges(lambda system, ridges: describe(system, m, ridges, start), m, gamma, ridge)


def describe(
    system: System, m: Moments, ridges: Array, start: Array | None, span: Basis | None = None
) -> Diagnostics:
    """The diagnostics at each ridge. Pass `span`, the covariance's `decompose`, if it is at hand."""
    span = decompose(jax.lax.stop_gradient(system.cov)) if span is None else span
    second_moments = [m.next_cov / m.count]
    if start is not None:
        start = jnp.atleast_2d(start).astype(float)
        second_moments.append(start.T @ start / len(start))
    probes = each(lambda second_moment: _probe(system, span, second_moment), jnp.stack(second_moments))
    rank = span.kept.sum(dtype=jnp.int32)

    def at(ridge: Array) -> Diagnostics:
        usable = system.usable(ridge)
        scale = jnp.where(usable, system.basis.scale(ridge), 0)
        operator = system.whiten(system.backup, ridge)
        radius = spectra.spectral_radius(operator)
        solution, converged = spectra.lyapunov(operator, radius < 1)
        # Through the inverse, since the Gram matrix of I - W would resolve sigma_min only to 1e-8.
        inverse = spectra.inverse(jnp.eye(len(scale)) - operator)
        gain, gain_size = spectra.gram(_fill(inverse, scale))
        shifted = [system.whiten(second_moment, ridge) for second_moment in probes.second_moment]
        least, top = jax.vmap(spectra.extreme_eigenvalues)(
            jnp.stack([_fill(solution, scale), gain, _fill(operator, scale), *shifted])
        )
        shifts = unless(jnp.isfinite(probes.leak), jnp.where(probes.unseen, jnp.inf, top[3:]))
        found = Diagnostics(
            spectral_radius=radius,
            sigma_min=1 / (gain_size * jnp.sqrt(top[1])),
            lyapunov_norm=jnp.where(converged, top[0], jnp.inf),
            # P is at least I, which rounding can hide when P is huge.
            lyapunov_cond=jnp.where(converged, top[0] / jnp.maximum(least[0], 1), jnp.inf),
            shift=shifts[0],
            kappa=top[2],
            rank=rank,
            leak=probes.leak[0],
            scaled_rank=rank,
        )
        if start is not None:
            found = found._replace(start_shift=shifts[1], start_leak=probes.leak[1])
        return jax.tree.map(lambda value: unless(usable, value), found)

    return each(at, ridges)


class _Probe(NamedTuple):
    """Features at which the fit is read: next or start ones. If they are not finite, the leak is NaN."""

    second_moment: Array  # in the system's basis
    unseen: Array
    leak: Array


def _probe(system: System, span: Basis, second_moment: Array) -> _Probe:
    finite = jnp.isfinite(second_moment).all()
    second_moment = jnp.where(finite, second_moment, 0)
    rotated = system.basis.rotate(second_moment)
    fixed = jax.lax.stop_gradient((system.cov, second_moment))
    leak = when(~span.kept.all(), lambda: _leak(span, *fixed), jnp.zeros(()))
    return _Probe(rotated, escapes(jnp.diag(rotated), system.basis), unless(finite, leak))


def _leak(span: Basis, cov: Array, second_moment: Array) -> Array:
    energy = jnp.diag(cov) + jnp.diag(second_moment)
    lift = jnp.where(energy > 0, jnp.maximum(jnp.sqrt(MIN_ENERGY_SHARE * energy.sum() / energy), 1), 1)
    axes, lifted = dropped_axes(span.vectors / lift[:, None], span.kept), whiten(second_moment, lift)
    return _share(jnp.sum(axes * (lifted @ axes)), jnp.trace(lifted))


def escapes(energy: Array, basis: Basis) -> Array:
    """Whether features with this energy by direction reach into directions that whitening drops."""
    outside = _share(jnp.where(basis.kept, 0, energy).sum(), energy.sum())
    return (outside > LEAK_TOLERANCE) | (basis.dead & (energy > 0)).any()


def _share(part: Array, whole: Array) -> Array:
    return jnp.maximum(part, 0) / jnp.where(whole > 0, whole, 1)


def unless(usable: Array, value: Array) -> Array:
    """The value where usable, and otherwise NaN, or 0 for a count."""
    return jnp.where(usable, value, jnp.nan if jnp.issubdtype(value.dtype, jnp.floating) else 0)


def _fill(matrix: Array, scale: Array) -> Array:
    """Give dropped directions a diagonal entry of the kept ones, which lies within their spectrum."""
    # Dropped directions come first, so the last is kept if any is.
    return jnp.where(jnp.diag(scale == 0), matrix[-1, -1], matrix)
