"""The target's paths in an ensemble. The policy runs on the host, so it may be any code."""

from typing import NamedTuple

import jax
import numpy as np

from offjax.estimators.model.ensemble import MEMBERS, Ensemble
from offjax.estimators.model.network import PREDICT_ROWS
from offjax.estimators.target import Target

MAX_STEPS = 5_000  # unless the horizon is longer
MAX_KEPT_VALUES = 1 << 25
MIN_KEPT_LANES = 64
NEGLIGIBLE_MASS = 0.01  # of the paths; what is left of them goes on earning at its last rate


class Paths(NamedTuple):
    """Arrays over (step, lane). Of wide observations only the first lanes are kept."""

    starts: np.ndarray
    obs: np.ndarray  # it has one step more than `action`, as `mass` has
    action: np.ndarray
    mass: np.ndarray  # the discounted chance of reaching each step
    earned: np.ndarray  # the reward times that mass

    @property
    def steps(self) -> float:
        return float(self.mass[:-1].sum(0).mean())

    def visits(self, rng: np.random.Generator, lanes: int, each: int) -> tuple[np.ndarray, ...]:
        """The step, lane and weight of `each` places along each of the first lanes, spread by their mass."""
        total = self.mass[:-1, :lanes].cumsum(0)
        wanted = (np.arange(each)[:, None] + rng.random(lanes)) / each * total[-1]
        step = np.stack([np.searchsorted(total[:, lane], wanted[:, lane]) for lane in range(lanes)], 1)
        lane = np.broadcast_to(np.arange(lanes), step.shape)
        return step.ravel(), lane.ravel(), (total[-1] / each / lanes)[lane].ravel()

    def returns(self, horizon: int | None) -> np.ndarray:
        """Of each lane. The rest is a geometric series, at the rates of the last tenth of the steps."""
        recent = slice(-max(1, len(self.earned) // 10), None)
        reached = self.mass[:-1][recent].sum()
        rate, staying = self.earned[recent].sum() / reached, self.mass[1:][recent].sum() / reached
        steps_left = min(1 / max(1 - staying, 1e-9), (horizon or np.inf) - len(self.earned))
        return self.earned.sum(0) + self.mass[-1] * rate * steps_left


def from_starts(target: Target, ensemble: Ensemble, members: int = MEMBERS) -> Paths:
    """Each of the first `members` takes the same starts, in neighbouring lanes."""
    problem, rng = target.problem, target.problem.rng("starts")
    limit = problem.horizon or MAX_STEPS
    if problem.gamma < 1:
        limit = min(limit, 1 + int(np.log(NEGLIGIBLE_MASS) / np.log(max(problem.gamma, 1e-9))))
    starts = problem.starts[np.resize(rng.permutation(len(problem.starts)), PREDICT_ROWS).repeat(members)]
    return roll_out(target, ensemble, starts, np.zeros(len(starts), int), limit, members)


def roll_out(
    target: Target,
    ensemble: Ensemble,
    starts: np.ndarray,
    first: np.ndarray,
    limit: int,
    members: int = MEMBERS,
) -> Paths:
    """Lanes begin at their `first` steps. They are weighted by their chance of going on, and never end."""
    problem, rng, lanes = target.problem, target.problem.rng("rollouts"), np.arange(len(starts))
    assert target.policy is not None
    kept = len(starts)
    obs, key = starts, jax.random.key(problem.seed)
    observed, taken, masses, rewards = [starts[:kept]], [], [np.ones(len(lanes))], []
    for step in range(limit):
        choices = target.policy.along(jax.random.fold_in(key, step), obs, 1)
        picked = (choices.probabilities.cumsum(1)[:, :-1] < rng.random((len(lanes), 1))).sum(1)
        action = choices.actions[lanes, picked]
        predicted = ensemble.predict(lanes % members, obs, action, first + step)
        obs = ensemble.draw(obs, predicted, rng, len(lanes)).astype(starts.dtype)
        observed.append(obs[:kept].copy())
        taken.append(action[:kept].copy())
        if len(observed) * observed[0].size > MAX_KEPT_VALUES and kept > MIN_KEPT_LANES:
            kept //= 2
            observed, taken = ([one[:kept].copy() for one in steps] for steps in (observed, taken))
        rewards.append(predicted.reward)
        masses.append(masses[-1] * problem.gamma * predicted.going_on * (first + step + 1 != problem.horizon))
        if masses[-1].mean() < NEGLIGIBLE_MASS / 10:
            break
    mass = np.stack(masses)
    return Paths(starts, np.stack(observed), np.stack(taken), mass, mass[:-1] * np.stack(rewards))
