"""Importance weights along episodes, from logged propensities or from a fitted logger."""

from typing import NamedTuple

import numpy as np

from offjax.estimators.clock import is_timed
from offjax.estimators.counted import counted_log, is_countable, pair_probabilities
from offjax.estimators.estimate import BEYOND_CHANCE, half_width
from offjax.estimators.logger import fitted_propensities
from offjax.estimators.problem import Problem, once
from offjax.estimators.target import Target

MIN_FOLLOWERS = 20  # effective episodes at a step; fewer no longer stand for the target's paths
MAX_TAIL = 0.5  # the discounted share of the target's path that may lie past the last such step
NEGLIGIBLE_DISCOUNT = 1e-4
MAX_LOG_WEIGHT = 30.0


class Weights(NamedTuple):
    """For the rows up to which their episodes could be the target's, at steps with enough followers."""

    rows: np.ndarray
    before: np.ndarray  # the weight of the episode before the row's action
    after: np.ndarray
    steps: int
    source: str


@once
def importance_weights(target: Target) -> Weights | None:
    problem, policy, log = target.problem, target.policy, target.problem.log
    if policy is None or problem.given_starts is not None:
        return None
    if policy.kind == "sampler" and not target.discrete:
        return None
    likelihood = _likelihood(target)
    strayed = _so_far(problem, likelihood == 0) - (likelihood == 0) > 0
    rows = np.flatnonzero(~strayed & (problem.discount(log.step) > NEGLIGIBLE_DISCOUNT))
    possible = 1.0 * (likelihood[rows] > 0)
    # Equal weights are the best case, so where even they run out no logger need be fitted.
    if _within_reach(problem, Weights(rows, possible, possible, 0, "")) is None:
        return None
    # For continuous actions a logged propensity is a density, which a deterministic target does not have.
    logged = log.propensity if target.discrete else None
    propensity = fitted_propensities(target, rows) if logged is None else logged[rows]
    log_ratio = np.zeros(len(likelihood))
    log_ratio[rows] = np.log(np.maximum(likelihood[rows] / propensity, 1e-300))
    after = _so_far(problem, log_ratio)[rows]
    finals = after[np.append(np.diff(log.episode[rows]) != 0, True)]
    share = _share_of_target(finals) if logged is None else 0.0
    before, after = (_weight(logs, share) for logs in (after - log_ratio[rows], after))
    source = "a fitted logger" if logged is None else "the logged propensities"
    weights = _within_reach(problem, Weights(rows, before, after * possible, 0, source))
    # A continuous action that is never matched exactly may still be well covered, so weights cannot judge it.
    if weights and not target.discrete and missing_share(problem, weights):
        return None
    return weights


def step_means(problem: Problem, weights: Weights, values: np.ndarray) -> np.ndarray:
    """The target's mean of `values` at each step, over its paths that last so long, for each subset."""
    total, weight = (step_sums(problem, weights, part) for part in (weights.after * values, weights.after))
    return total / np.maximum(weight, 1e-300)


def step_sums(problem: Problem, weights: Weights, values: np.ndarray) -> np.ndarray:
    places = problem.block[weights.rows] * weights.steps + problem.log.step[weights.rows]
    sums = np.bincount(places, values, problem.subsets.shape[1] * weights.steps)
    return problem.subsets @ sums.reshape(-1, weights.steps)


def path_mass(problem: Problem, weights: Weights) -> np.ndarray:
    """The discounted share of the target's paths that reach each step, and then that go past the last."""
    going_on = problem.gamma * step_means(problem, weights, ~problem.log.terminated[weights.rows])
    going_on[:, np.arange(1, weights.steps + 1) == problem.horizon] = 0
    return np.c_[np.ones(len(going_on)), going_on.cumprod(1)]


def missing_share(problem: Problem, weights: Weights) -> float:
    """A step's ratios average 1 if the logger takes all of the target's actions. The shortfall is missing."""
    kept, reached = (step_sums(problem, weights, part) for part in (weights.after, weights.before))
    shortfall = (path_mass(problem, weights)[:, :-1] * (1 - kept / np.maximum(reached, 1e-300))).sum(1)
    if shortfall[0] <= BEYOND_CHANCE * half_width(shortfall) + 1e-9:
        return 0.0
    # Paths that have left cannot leave again.
    return -float(np.expm1(-shortfall[0])) if weights.steps > 1 else float(shortfall[0])


def occupancy(problem: Problem, weights: Weights) -> np.ndarray:
    """Each row's share of the target's discounted steps."""
    per_weight = path_mass(problem, weights)[0, :-1] / step_sums(problem, weights, weights.after)[0]
    return weights.after * per_weight[problem.log.step[weights.rows]]


def _within_reach(problem: Problem, weights: Weights) -> Weights | None:
    step = problem.log.step[weights.rows]
    total, squares = np.bincount(step, weights.after), np.bincount(step, weights.after**2)
    steps = int(np.append(total**2 > (MIN_FOLLOWERS - 1e-6) * squares, False).argmin())
    if not steps:
        return None
    early = step < steps
    kept = Weights(weights.rows[early], weights.before[early], weights.after[early], steps, weights.source)
    return kept if path_mass(problem, kept)[0, -1] <= MAX_TAIL else None


def _likelihood(target: Target) -> np.ndarray:
    if not is_countable(target):
        return target.likelihood
    timed = is_timed(target.problem, True)
    return pair_probabilities(target, timed)[counted_log(target.problem, timed).pair]


def _so_far(problem: Problem, values: np.ndarray) -> np.ndarray:
    total = values.cumsum()
    return total - (total - values)[problem.log.step == 0][problem.log.episode]


def _share_of_target(log_ratios: np.ndarray) -> float:
    """The likeliest share of episodes that the target itself made, if the fitted logger made the rest."""
    from scipy.optimize import minimize_scalar

    log_ratios = log_ratios[:: 1 + len(log_ratios) // 50_000]
    ratios = np.exp(np.clip(log_ratios, -MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
    best = minimize_scalar(
        lambda share: -np.log1p(share * (ratios - 1)).sum(), bounds=(0, 1), method="bounded"
    )
    return float(best.x)


def _weight(log_ratio: np.ndarray, share: float) -> np.ndarray:
    """Against that mixture, no weight passes 1 / share however long the episode."""
    return 1 / (share + (1 - share) * np.exp(-np.clip(log_ratio, -10 * MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)))
