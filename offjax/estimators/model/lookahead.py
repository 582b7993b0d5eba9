"""The target's Q in an ensemble: one predicted step, then a network fitted to its simulated returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.estimators.coding import Standardiser
from offjax.estimators.model import network
from offjax.estimators.model.ensemble import MEMBERS, Ensemble
from offjax.estimators.model.neighbours import Neighbours
from offjax.estimators.model.rollouts import Paths, roll_out
from offjax.estimators.model.screening import penalties
from offjax.estimators.model.training import Fitted
from offjax.estimators.target import Target

DEPTH = 2
STEPS = 800
VISITS = 32  # to each lane
SIDE_STARTS = 8192
MIN_SPREAD = 0.02  # of V's unit, as a share of its mean; beside the path it may vary far more than on it
LEAPS = 6  # in which returns span a typical path; they are less noisy than whole ones
SHARED_DRAWS = 4  # in each member


class Lookahead(NamedTuple):
    ensemble: Ensemble
    params: network.Params
    scale: Standardiser
    gamma: float
    horizon: int = 0

    def states(self, obs: np.ndarray, step: np.ndarray) -> np.ndarray:
        elapsed = 4 * step / self.horizon - 2 if self.horizon else 0 * step
        return np.hstack([self.ensemble.inputs.states(obs, step), elapsed[:, None]], dtype=np.float32)

    def v(self, obs: np.ndarray, step: np.ndarray) -> np.ndarray:
        value = self.scale.raw(network.predict(self.params, self.states(obs, step))[:, 0])
        return value * (step < (self.horizon or np.inf))

    def q(
        self,
        member: np.ndarray,
        obs: np.ndarray,
        action: np.ndarray,
        step: np.ndarray,
        rng: np.random.Generator,
        draws: int,
        shared: bool = False,
    ) -> np.ndarray:
        """With `shared` noise, a row's value does not depend on its place in the batch."""
        predicted = self.ensemble.predict(member, obs, action, step)
        rows = 1 if shared else len(obs)
        later = sum(self.v(self.ensemble.draw(obs, predicted, rng, rows), step + 1) for _ in range(draws))
        return predicted.reward + self.gamma * predicted.going_on * later / draws

    def __call__(self, obs: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray:
        rng, members = np.random.default_rng(0), np.arange(MEMBERS)[:, None].repeat(len(obs), 1)
        return np.mean([self.q(one, obs, action, step, rng, SHARED_DRAWS, True) for one in members], 0)


def fit_lookahead(target: Target, fitted: Fitted, paths: Paths, near: Neighbours) -> Lookahead:
    """V learns from leaps along the path, and from leaps that start beside it, where real rows lead."""
    problem, rng, lanes = target.problem, target.problem.rng("values"), paths.obs.shape[1]
    step, lane, weight = paths.visits(rng, lanes, VISITS)
    to_go = paths.returns(problem.horizon) - paths.earned.cumsum(0) + paths.earned
    returns = to_go[step, lane] / paths.mass[step, lane]
    scale = Standardiser(returns.mean(), np.maximum(returns.std(), MIN_SPREAD * abs(returns.mean())))
    lookahead = Lookahead(fitted.ensemble, None, scale, problem.gamma, problem.horizon or 0)

    leap, picked = (
        int(np.ceil(paths.steps / LEAPS)),
        rng.choice(len(step), len(step), p=weight / weight.sum()),
    )
    parts = [_leaps(lookahead, paths, step[picked], lane[picked], 0, leap)]
    going_on = near.weight * ~problem.log.terminated[near.rows] * (near.step + 1 != problem.horizon)
    if going_on.any() and not problem.one_step:
        picked = rng.choice(len(going_on), SIDE_STARTS, p=going_on / going_on.sum())
        starts, first = problem.log.next_obs[near.rows[picked]], near.step[picked] + 1
        side = roll_out(target, fitted.ensemble, starts.astype(paths.starts.dtype), first, leap)
        beside = np.resize(np.arange(side.obs.shape[1]), len(step) // 2)
        parts.append(_leaps(lookahead, side, 0 * beside, beside, first[beside], leap))
    columns = tuple(map(np.concatenate, zip(*parts, strict=True)))

    # Places on one lane are alike, so the screening takes one from each.
    one = rng.integers(VISITS, size=lanes) * lanes + np.arange(lanes)
    penalty = penalties(lookahead.states(paths.obs[step[one], lane[one]], step[one]), returns[one, None])
    width = paths.obs.shape[2]
    penalty[:width], penalty[width:] = np.minimum(penalty[:width], fitted.penalties[:width]), 0
    start, rows = network.initial(rng, len(penalty), DEPTH, np.zeros(1)), np.arange(len(columns[0]))
    return lookahead._replace(params=network.train(_loss, [start], columns, [rows], penalty, STEPS, rng)[0])


def _leaps(
    lookahead: Lookahead, paths: Paths, step: np.ndarray, lane: np.ndarray, first: np.ndarray | int, leap: int
) -> tuple[np.ndarray, ...]:
    """The arguments of the loss, for so many steps from each place."""
    later, mass = np.minimum(step + leap, len(paths.earned)), paths.mass[step, lane]
    total = np.vstack([np.zeros_like(paths.earned[0]), paths.earned.cumsum(0)])
    earned, discount = (total[later, lane] - total[step, lane]) / mass, paths.mass[later, lane] / mass
    x, next_x = (lookahead.states(paths.obs[at, lane], first + at) for at in (step, later))
    return (
        x,
        lookahead.scale.standard(earned + discount * lookahead.scale.centre),
        discount.astype(np.float32),
        next_x,
    )


def _loss(
    params: network.Params, x: jax.Array, earned: jax.Array, discount: jax.Array, next_x: jax.Array
) -> jax.Array:
    td_target = earned + discount * network.forward(jax.lax.stop_gradient(params), next_x)[:, 0]
    return jnp.square(network.forward(params, x)[:, 0] - td_target).mean()
