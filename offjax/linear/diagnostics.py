"""Why FQI or LSTD will fail on these moments, known before any truth (Perdomo et al., 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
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
    probes = [_probe(system, m.next_cov / m.count)]
    if start is not None:
        start = jnp.atleast_2d(start).astype(float)
        probes.append(_probe(system, start.T @ start / len(start)))
    scaled_rank = _scaled_rank(jnp.where(system.finite, m.cov, 0))

    def at(ridge: Array) -> Diagnostics:
        usable = system.usable(ridge)
        scale = jnp.where(usable, system.scale(ridge), 0)
        operator = whiten(system.backup, scale)
        radius = spectra.spectral_radius(operator)
        solution, converged = spectra.lyapunov(operator, radius < 1)
        # Through the inverse, since the Gram matrix of I - W would resolve sigma_min only to 1e-8.
        inverse = spectra.in_turn(jnp.linalg.inv)(jnp.eye(len(scale)) - operator)
        gain, gain_size = spectra.gram(_fill(inverse, scale))
        shifted = [whiten(probe.second_moment, scale) for probe in probes]
        least, top = jax.vmap(spectra.extreme_eigenvalues)(
            jnp.stack([_fill(solution, scale), gain, _fill(operator, scale), *shifted])
        )
        found = Diagnostics(
            spectral_radius=radius,
            sigma_min=1 / (gain_size * jnp.sqrt(top[1])),
            lyapunov_norm=jnp.where(converged, top[0], jnp.inf),
            # P is at least I, which rounding can hide when P is huge.
            lyapunov_cond=jnp.where(converged, top[0] / jnp.maximum(least[0], 1), jnp.inf),
            shift=probes[0].shift(top[3], scale),
            kappa=top[2],
            rank=system.span.sum(dtype=jnp.int32),
            leak=probes[0].leak,
            scaled_rank=scaled_rank,
        )
        if start is not None:
            found = found._replace(start_shift=probes[1].shift(top[4], scale), start_leak=probes[1].leak)
        return jax.tree.map(lambda value: unless(usable, value), found)

    return over_ridges(at, ridge)


class _Probe(NamedTuple):
    """Features at which the fit is read: next or start ones. If they are not finite, the leak is NaN."""

    second_moment: Array
    leak: Array

    def shift(self, top_eigenvalue: Array, scale: Array) -> Array:
        unseen = escapes(jnp.diag(self.second_moment), scale)
        return unless(jnp.isfinite(self.leak), jnp.where(unseen, jnp.inf, top_eigenvalue))


def _probe(system: System, second_moment: Array) -> _Probe:
    finite = jnp.isfinite(second_moment).all()
    rotated = system.rotate(jnp.where(finite, second_moment, 0))
    return _Probe(rotated, unless(finite, _share_outside(jnp.diag(rotated), system.span)))


def escapes(energy: Array, scale: Array) -> Array:
    """Whether features with this energy by direction reach into directions that whitening drops."""
    return _share_outside(energy, scale > 0) > LEAK_TOLERANCE


def _share_outside(energy: Array, inside: Array) -> Array:
    energy = jnp.maximum(energy, 0)
    return jnp.where(inside, 0, energy).sum() / jnp.where(energy.sum() > 0, energy.sum(), 1)


def unless(usable: Array, value: Array) -> Array:
    """The value where usable, and otherwise NaN, or 0 for a count."""
    return jnp.where(usable, value, jnp.nan if jnp.issubdtype(value.dtype, jnp.floating) else 0)


def _fill(matrix: Array, scale: Array) -> Array:
    """Give dropped directions a diagonal entry of the kept ones, which lies within their spectrum."""
    # The last direction is the strongest, so it is kept if any is.
    return jnp.where(jnp.diag(scale == 0), matrix[-1, -1], matrix)


def _scaled_rank(cov: Array) -> Array:
    diagonal = jnp.diag(cov)
    spectrum = spectra.in_turn(jnp.linalg.eigvalsh)(whiten(cov, jnp.where(diagonal > 0, diagonal**-0.5, 0)))
    return jnp.sum(spectrum > RANK_TOLERANCE * spectrum[-1], dtype=jnp.int32)
