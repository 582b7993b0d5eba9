"""The logged returns of episodes that follow the target. A fit supplies only what follows a time limit."""

import numpy as np

from offjax.estimators.doubly_robust import tail_doubts, weight_coverage
from offjax.estimators.estimate import Coverage, Estimate, failed, rare_outcomes, stake
from offjax.estimators.importance import importance_weights, path_mass, step_means
from offjax.estimators.markov_fit import markov_fit
from offjax.estimators.problem import Problem
from offjax.estimators.target import Target

NEGLIGIBLE_TAIL = 1e-6  # of a return, past the logged steps


def logged_returns(problem: Problem, target: Target) -> Estimate | None:
    if target.policy is None:
        return logger_returns(problem, markov_fit(target))
    return _of_followers(problem, target)


def logger_returns(problem: Problem, fit: Estimate) -> Estimate:
    log, description = problem.log, "the logged returns"
    returns = np.bincount(log.episode, log.reward * problem.discount(log.step))
    unseen = _unseen(problem, log.step[log.last] + 1) * ~log.terminated[log.last]
    tail = float(unseen.mean())
    if tail < NEGLIGIBLE_TAIL:
        return Estimate(description, problem.mean_over_starts(returns), exact=True)
    description += f", continued past time limits by {fit.description}"
    if fit.baseline is None:
        return failed(description, str(fit.failure))
    returns += unseen * np.clip(fit.baseline(np.flatnonzero(log.last)).next_v, *problem.bounds)
    uncovered, at_stake, gaps = fit.coverage
    return Estimate(
        description,
        problem.mean_over_starts(returns),
        fit_error=tail * float(np.hypot(fit.fit_error, min(fit.noise, np.ptp(problem.bounds)))),
        coverage=Coverage(min(uncovered, tail), min(at_stake, tail * np.ptp(problem.bounds)), gaps),
        exact=True,
        doubts=tail_doubts(tail, fit),
    )


def _of_followers(problem: Problem, target: Target) -> Estimate | None:
    """The weighted mean reward at each step, for as long as enough episodes follow."""
    weights = importance_weights(target)
    if weights is None:
        return None
    log, rows, mass = problem.log, weights.rows, path_mass(problem, weights)
    values = (mass[:, :-1] * step_means(problem, weights, log.reward[rows])).sum(1)
    description, tail_error = f"the logged returns, weighted with {weights.source}", 0.0
    doubts: tuple[str, ...] = ()
    if mass[0, -1] > NEGLIGIBLE_TAIL:
        fit, final = markov_fit(target), (log.step[rows] == weights.steps - 1) & ~log.terminated[rows]
        if fit.baseline is None:
            return None
        left = _unseen(problem, np.array(weights.steps)) / problem.gamma**weights.steps
        later = problem.mean(
            fit.baseline(rows[final]).next_v, problem.block[rows[final]], weights.after[final]
        )
        values += mass[:, -1] * left * later
        tail_error, doubts = mass[0, -1] * left * fit.error, tail_doubts(mass[0, -1], fit)
    share = weights.after / weights.after.sum()
    return Estimate(
        description,
        values,
        fit_error=tail_error,
        doubts=doubts,
        rare_error=rare_outcomes(share @ share, 1, log.reward - values[0]) if problem.one_step else 0.0,
        coverage=weight_coverage(problem, weights, float(stake(values[:1], np.r_[values, log.reward])[0])),
    )


def _unseen(problem: Problem, length: np.ndarray) -> np.ndarray:
    """The share of a whole return that comes after so many steps."""
    left = 1 if problem.horizon is None else problem.discounted_steps(length) / problem.discounted_steps()
    return problem.gamma**length * left
