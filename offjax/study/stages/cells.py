"""Everything about the cells of one mixture, as one program in which weights, gamma and ridges are data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from offjax.linear.diagnostics import describe
from offjax.linear.estimators import iterate_fqi, solve_lstd
from offjax.linear.moments import Moments
from offjax.linear.system import eigen_system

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


def solve_mixture(
    mixture: Mixture, *, rounds: int, every: int, folds: int, at_once: bool
) -> dict[str, jax.Array]:
    """Each output has the ridge as its first axis. It must run with x64 on."""
    blocks, refits, gamma, ridges, states, truth, sample, on_policy = mixture

    def weighted(weights: jax.Array) -> Moments:
        return jax.tree.map(lambda leaf: jnp.tensordot(weights, leaf, 1), blocks)

    def rmse(theta: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(truth).any(), jnp.nan, _root_mean_square(theta @ states.T - truth))

    def refit(weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        system = eigen_system(weighted(weights), gamma)
        fqi, lstd = iterate_fqi(system, ridges, rounds, every), solve_lstd(system, ridges)
        assert fqi.path is not None
        return jnp.stack([fqi.theta, lstd.theta], 1), jnp.stack([fqi.status, lstd.status], 1), rmse(fqi.path)

    theta, status, curves = jax.vmap(refit)(refits) if at_once else jax.lax.map(refit, refits)
    whole = weighted(refits[0])
    system = eigen_system(whole, gamma)
    scales = jax.vmap(system.scale)(ridges)

    # How far each block is from the fixed point of the fit that left it out, in the whole data's norm.
    held_out = theta[1 : 1 + folds]
    slope = (blocks.cov - gamma * blocks.cross)[:folds]
    residual = blocks.reward[:folds, None, None] - jnp.einsum("bij,brej->brei", slope, held_out)
    residual = (
        (residual / blocks.count[:folds, None, None, None]) @ system.basis * system.scale(jnp.zeros(()))
    )
    in_use = (refits[0] > 0)[:folds, None, None]

    # The same distance on the target's own rows, along which a value's error builds up.
    own = eigen_system(on_policy, gamma)
    drift = (own.reward - theta[0] @ own.basis @ (own.cov - own.backup).T) * own.scale(jnp.zeros(()))
    return describe(system, whole, ridges, states)._asdict() | {
        "status": status[0],
        "rmse": rmse(theta[0]),
        "rmse_by_round": curves[0],
        "subset_rmse_by_round": curves[1 + folds :].swapaxes(0, 1),
        "value": theta[0] @ states.mean(0),
        "replicates": jnp.moveaxis(held_out @ states.mean(0), 0, -1),
        "heldout_error": jnp.sqrt(jnp.mean(jnp.sum(residual**2, -1), 0, where=in_use)),
        "target_residual": jnp.where(own.finite, jnp.linalg.norm(drift, axis=-1), jnp.nan),
        "sampled_leverage": jnp.sqrt((scales**2 @ ((sample @ system.basis) ** 2).T).max(1)),
        "rows": jnp.full_like(ridges, whole.count),
    }


def _root_mean_square(error: jax.Array) -> jax.Array:
    """Scaled first, since a diverging error's square overflows long before the error does."""
    peak = jnp.abs(error).max(-1)
    scaled = jnp.sqrt(jnp.mean((error / jnp.where(peak > 0, peak, 1)[..., None]) ** 2, -1))
    return jnp.where(jnp.isfinite(error).all(-1), peak * scaled, jnp.inf)
