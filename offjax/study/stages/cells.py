"""Everything about the cells of one mixture, as one program in which weights, gamma and ridges are data."""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear.diagnostics import describe
from offjax.linear.estimators import iterate_fqi, solve_lstd
from offjax.linear.moments import Moments
from offjax.linear.placement import each
from offjax.linear.precision import in_float64
from offjax.linear.system import Basis, System, decompose, eigen_system, in_passes

ESTIMATORS = ("fqi", "lstd")


class Mixture(NamedTuple):
    blocks: Moments
    refits: Any  # weights over blocks: all in use; then each left out in turn; then subsets
    gamma: Any
    ridges: Any
    states: Any
    truth: Any
    sample: Any
    on_policy: Moments  # the target's rows alone; empty if the dataset has none


def solve_mixture(mixture: Mixture, *, rounds: int, every: int, folds: int) -> dict[str, jax.Array]:
    """Each output has the ridge as its first axis."""
    return _solve_mixture(mixture, rounds=rounds, every=every, folds=folds)


@in_float64
def _solve_mixture(mixture: Mixture, *, rounds: int, every: int, folds: int) -> dict[str, jax.Array]:
    blocks, refits, gamma, ridges, states, truth, sample, on_policy = mixture

    def weighted(weights: jax.Array) -> Moments:
        return jax.tree.map(lambda leaf: jnp.tensordot(weights, leaf, 1), blocks)

    def rmse(values: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(truth).any(), jnp.nan, _root_mean_square(values - truth))

    whole = weighted(refits[0])
    covs = jnp.stack([whole.cov / whole.count, on_policy.cov / on_policy.count])
    finite = jnp.isfinite(covs).all((1, 2))
    spans = each(decompose, jnp.where(finite[:, None, None], covs, 0))
    span, target_span = (jax.tree.map(itemgetter(index), spans) for index in (0, 1))

    def solve(ridges: jax.Array, alone: jax.Array | bool) -> dict[str, jax.Array]:
        def refit(weights: jax.Array) -> tuple[System, jax.Array, jax.Array, jax.Array]:
            system = eigen_system(weighted(weights), gamma, ridges[0], alone)
            fqi, lstd = iterate_fqi(system, ridges, rounds, every), each(partial(solve_lstd, system), ridges)
            assert fqi.path is not None
            theta = jnp.stack([fqi.theta @ system.basis.vectors.T, lstd.theta], 1)
            return system, theta, jnp.stack([fqi.status, lstd.status], 1), fqi.path

        systems, theta, status, paths = each(refit, refits)
        system, held_out = jax.tree.map(itemgetter(0), systems), theta[1 : 1 + folds]
        drawn = np.r_[0, 1 + folds : len(refits)]
        curves = rmse(jnp.einsum("krtj,kij,si->krts", paths[drawn], systems.basis.vectors[drawn], states))
        scales = jax.vmap(system.basis.scale)(ridges)

        # How far each block is from the fixed point of the fit that left it out, in the whole data's norm.
        left_out = jax.tree.map(lambda leaf: leaf[:folds], blocks)
        missed = jax.vmap(partial(_bellman_error, gamma=gamma, span=span))(left_out, held_out)
        # The same distance on the target's own rows, along which a value's error builds up.
        drift = _bellman_error(on_policy, theta[0], gamma=gamma, span=target_span)
        return describe(system, whole, ridges, states, span)._asdict() | {
            "status": status[0],
            "rmse": rmse(theta[0] @ states.T),
            "rmse_by_round": curves[0],
            "subset_rmse_by_round": curves[1:].swapaxes(0, 1),
            "value": theta[0] @ states.mean(0),
            "replicates": jnp.moveaxis(held_out @ states.mean(0), 0, -1),
            "heldout_error": jnp.sqrt(jnp.mean(missed**2, 0, where=(refits[0] > 0)[:folds, None, None])),
            "target_residual": jnp.where(finite[1], drift, jnp.nan),
            "sampled_leverage": jnp.sqrt((scales**2 @ ((sample @ system.basis.vectors) ** 2).T).max(1)),
            "rows": jnp.full_like(ridges, whole.count),
        }

    return in_passes(solve, whole, ridges)


def _bellman_error(m: Moments, theta: jax.Array, *, gamma: jax.Array, span: Basis) -> jax.Array:
    """The projected Bellman error of each theta on these moments, in the norm that `span` whitens."""
    residual = (m.reward - theta @ (m.cov - gamma * m.cross).T) / m.count
    return jnp.linalg.norm(residual @ span.vectors * span.scale(0.0), axis=-1)


def _root_mean_square(error: jax.Array) -> jax.Array:
    """Scaled first, since a diverging error's square overflows long before the error does."""
    peak = jnp.abs(error).max(-1)
    scaled = jnp.sqrt(jnp.mean((error / jnp.where(peak > 0, peak, 1)[..., None]) ** 2, -1))
    return jnp.where(jnp.isfinite(error).all(-1), peak * scaled, jnp.inf)
