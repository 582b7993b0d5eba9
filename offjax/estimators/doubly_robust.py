"""A fitted Q, corrected by its importance-weighted errors on episodes that it never saw.

It is right if either the Q or the weights are (Jiang and Li, 2016), and needs no Markov state. The weights
are normalised at each step (Thomas and Brunskill, 2016).
"""

import numpy as np

from offjax.data.distinct import index_in
from offjax.estimators.coding import action_code, state_columns
from offjax.estimators.counted import is_countable
from offjax.estimators.estimate import Baseline, Coverage, Estimate, rare_outcomes, stake
from offjax.estimators.importance import (
    Weights,
    importance_weights,
    missing_share,
    occupancy,
    path_mass,
    step_means,
)
from offjax.estimators.markov_fit import markov_fit
from offjax.estimators.problem import Problem
from offjax.estimators.target import Target
from offjax.estimators.trees import halves, regression

SLIGHT_TAIL = 0.01  # of the target's path, past the steps that the weights reach


def doubly_robust(problem: Problem, target: Target) -> Estimate | None:
    weights = importance_weights(target)
    if weights is None:
        return None
    log, rows, mass = problem.log, weights.rows, path_mass(problem, weights)
    tail, tail_error = mass[0, -1], 0.0
    doubts: tuple[str, ...] = ()
    if problem.one_step and not is_countable(target):
        fitted, name = _reward_trees(target, rows), "boosted trees"
    else:
        fit = markov_fit(target)
        # A table has one Q for all steps, so it cannot finish a return that has a horizon.
        if fit.baseline is None or (problem.horizon and tail > SLIGHT_TAIL):
            return None
        fitted, name = fit.baseline(rows), fit.description
        tail_error = tail * fit.error if tail else 0.0
        doubts = tail_doubts(tail, fit)
    going_on = ~log.terminated[rows] & (log.step[rows] + 1 != problem.horizon)
    errors = log.reward[rows] + problem.gamma * going_on * fitted.next_v - fitted.q
    correction = (mass[:, :-1] * step_means(problem, weights, errors)).sum(1)
    values = problem.mean_over_starts(fitted.v[log.step[rows] == 0]) + correction
    share = occupancy(problem, weights)
    return Estimate(
        f"{name}, corrected along episodes with {weights.source}",
        values,
        fit_error=tail_error,
        doubts=doubts,
        rare_error=rare_outcomes(share @ share, share.sum(), errors) if problem.one_step else 0.0,
        coverage=weight_coverage(problem, weights, float(stake(values[:1], np.r_[fitted.q, log.reward])[0])),
    )


def tail_doubts(tail: float, fit: Estimate) -> tuple[str, ...]:
    return fit.doubts if tail > SLIGHT_TAIL else ()


def weight_coverage(problem: Problem, weights: Weights, at_stake: float) -> Coverage:
    missing = missing_share(problem, weights)
    return Coverage(missing, missing * at_stake)


def _reward_trees(target: Target, rows: np.ndarray) -> Baseline:
    problem, log = target.problem, target.problem.log
    problem.announce("fitting the rewards")
    code, fitted = action_code(problem, target.discrete), Baseline(*np.zeros((3, len(rows))))
    for learn, predict in halves(problem, rows):
        means = _mean_rewards(problem, code.levels, rows[learn][::2])

        def inputs(rows: np.ndarray, action: np.ndarray, means: np.ndarray = means) -> np.ndarray:
            columns = [state_columns(problem, rows), code(action)]
            if target.few_actions:
                # A target that is any good says much about the reward.
                columns.append(target.chance(target.now.at(rows), action)[:, None])
            elif code.levels is not None:
                columns.append(means[index_in(code.levels, action), None])
            return np.hstack(columns)

        # Trees must not learn from the rows that gave each of many actions its mean.
        seen = rows[learn] if target.few_actions else rows[learn][1::2]
        reward, at = regression(inputs(seen, log.action[seen]), log.reward[seen]), rows[predict]
        fitted.q[predict] = reward(inputs(at, log.action[at]))
        choices = target.now.at(at)
        for action, share in zip(choices.actions.swapaxes(0, 1), choices.probabilities.T, strict=True):
            fitted.v[predict] += share * reward(inputs(at, action))
    return fitted


def _mean_rewards(problem: Problem, levels: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    """Of each action and lastly of any other, drawn towards the overall mean by one row."""
    if levels is None:
        return np.zeros(0)
    taken, reward = index_in(levels, problem.log.action[rows]), problem.log.reward[rows]
    total, count = (np.bincount(taken, part, len(levels) + 1) for part in (reward, None))
    return (total + reward.mean()) / (count + 1)
