"""The target's value in the learned models, as it is and corrected by their errors on real rows."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from offjax.errors import InputError
from offjax.estimators.baselines import baseline_from
from offjax.estimators.coding import MAX_COLUMNS
from offjax.estimators.counted import is_countable
from offjax.estimators.estimate import Estimate, failed, rare_outcomes
from offjax.estimators.model.coverage import path_coverage, relevance
from offjax.estimators.model.ensemble import MEMBERS, held_out_member
from offjax.estimators.model.lookahead import Lookahead, fit_lookahead
from offjax.estimators.model.neighbours import Neighbours, neighbours, places_on
from offjax.estimators.model.rollouts import NEGLIGIBLE_MASS, Paths, from_starts
from offjax.estimators.model.training import fit_to_log, refine
from offjax.estimators.problem import Problem, once
from offjax.estimators.q_functions import mean_at_starts
from offjax.estimators.target import Target

MIN_ROWS = 500
PLACES = 4096  # on the path, which are matched to real rows
DRAWS = 3  # of the next observation at a real row
ENSEMBLE = f"rollouts in {MEMBERS} learned models"
ENDLESS = "The simulated paths do not end, so their rewards have no sum. Pass a horizon or a smaller gamma."


class Simulation(NamedTuple):
    plain: Estimate
    corrected: Estimate | None = None
    near: Neighbours | None = None


def model(problem: Problem, target: Target) -> Estimate | None:
    return simulation.plain if (simulation := simulate(target)) else None


def corrected_model(problem: Problem, target: Target) -> Estimate | None:
    return simulation.corrected if (simulation := simulate(target)) else None


@once
def simulate(target: Target) -> Simulation | None:
    problem, log = target.problem, target.problem.log
    if target.policy is None or (target.scored and not problem.one_step) or is_countable(target):
        return None
    if len(log.obs) < MIN_ROWS or log.obs.shape[1] > MAX_COLUMNS:
        return None
    if problem.gamma == 1 and problem.horizon is None and not log.terminated.any():
        return Simulation(failed(ENSEMBLE, ENDLESS))
    try:
        return _simulate(problem, target)
    except InputError as error:
        return Simulation(failed(ENSEMBLE, f"The policy cannot be run on simulated observations: {error}."))


def _simulate(problem: Problem, target: Target) -> Simulation:
    rough = fit_to_log(problem, target.discrete)
    problem.announce("refining the models near the target's path")
    inputs, sketch = rough.ensemble.inputs, from_starts(target, rough.ensemble, 1)
    near = neighbours(problem, inputs, places_on(problem, sketch, PLACES // 4))
    fitted = refine(problem, rough, near.rows, near.weight)
    problem.announce("simulating the target")
    paths = from_starts(target, fitted.ensemble)
    if not paths.mass[-1].mean() <= 2 * NEGLIGIBLE_MASS:
        return Simulation(failed(ENSEMBLE, ENDLESS))
    problem.announce("checking the models against the log")
    lookahead, places = fit_lookahead(target, fitted, paths, near), places_on(problem, paths, PLACES)
    near = neighbours(problem, inputs, places, relevance(problem, lookahead, places))
    values, spread, rollout_error = _simulated_values(problem, lookahead, paths)
    correction, rng = _correction(problem, lookahead, near), problem.rng("baseline")

    def held_out_q(rows: np.ndarray, obs: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray:
        return lookahead.q(held_out_member(problem, rows), obs, action, step, rng, DRAWS)

    corrected = Estimate(
        f"{ENSEMBLE}, corrected on the nearest real rows",
        values + correction,
        q=lookahead,
        start_q=functools.partial(mean_at_starts, lookahead, problem.starts, target.at_starts),
        fit_error=2 * math.hypot(spread / MEMBERS**0.5, rollout_error),
        rare_error=rare_outcomes(near.weight @ near.weight, paths.steps, fitted.reward_residuals),
        coverage=path_coverage(lookahead, places, near),
        doubts=fitted.doubts,
        baseline=baseline_from(target, held_out_q),
    )
    # Members that each leave out a part of the log differ by less than fits to new logs would.
    fit_error = 2 * math.hypot(spread * (MEMBERS - 1) ** 0.5, rollout_error)
    plain = dataclasses.replace(corrected, description=ENSEMBLE, values=values, fit_error=fit_error)
    return Simulation(plain, corrected, near)


def _simulated_values(
    problem: Problem, lookahead: Lookahead, paths: Paths
) -> tuple[np.ndarray, float, float]:
    """The value on each subset, the members' standard deviation, and the rollouts' standard error.

    V stands in for the starts that no lane took, and takes the noise of the starts out of the rollouts.
    """
    at_starts = lookahead.v(problem.starts, np.zeros(len(problem.starts), int))
    excess = paths.returns(problem.horizon) - lookahead.v(paths.starts, np.zeros(len(paths.starts), int))
    by_start = excess.reshape(-1, MEMBERS)
    by_chance = (by_start - by_start.mean(0)).var(1, ddof=1).mean() / len(by_start)
    spread = math.sqrt(max(by_start.mean(0).var(ddof=1) - by_chance, 0))
    rollout_error = by_start.mean(1).std() / math.sqrt(len(by_start))
    return problem.mean_over_starts(at_starts) + excess.mean(), spread, rollout_error


def _correction(problem: Problem, lookahead: Lookahead, near: Neighbours) -> np.ndarray:
    """By the simulation lemma, a model's error in value is the sum along the path of its one-step errors."""
    log, rows, step = problem.log, near.rows, near.step
    later = lookahead.v(log.next_obs[rows], step + 1) * ~log.terminated[rows]
    member, rng = held_out_member(problem, rows), problem.rng("correction")
    predicted = lookahead.q(member, log.obs[rows], log.action[rows], step, rng, DRAWS)
    errors = log.reward[rows] + problem.gamma * later - predicted
    return near.weight.sum() * problem.mean(errors, problem.block[rows], near.weight)
