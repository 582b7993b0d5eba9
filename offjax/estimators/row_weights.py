"""The rows on which a linear fit is made, and their weights."""

import numpy as np

from offjax.estimators.importance import importance_weights, occupancy
from offjax.estimators.model.estimators import simulate
from offjax.estimators.problem import Problem
from offjax.estimators.regression import Sample
from offjax.estimators.target import Target

STRETCH_ROWS = 64
FLOOR = 0.02  # share of the weight left to other rows, so that no logged region is forgotten


def path_weights(target: Target) -> np.ndarray:
    """Under the target's own occupancy TD errors telescope, so LSTD is nearly right even on poor features.

    It comes from episodes that follow the target, else from its simulated path, else from the logger's.
    """
    problem = target.problem
    weight = problem.discount(problem.log.step).astype(float)
    if followers := importance_weights(target):
        weight = np.bincount(followers.rows, occupancy(problem, followers), len(weight))
    elif (simulation := simulate(target)) and simulation.near:
        weight = np.bincount(simulation.near.rows, simulation.near.weight, len(weight))
    return weight / weight.mean() + FLOOR


def thinned(problem: Problem, weight: np.ndarray, rows: int) -> Sample:
    """About so many rows with the same weighted sums on average: all heavy ones, and stretches of others."""
    level = 0.0
    for _ in range(8 if len(weight) > rows else 0):
        light = weight < (level or np.inf)
        level = weight.sum(where=light) / max(rows - (~light).sum(), 1)
    draw = problem.rng("thinning").random(len(weight) // STRETCH_ROWS + 1).repeat(STRETCH_ROWS)
    kept = np.flatnonzero(draw[: len(weight)] * level < weight)
    return Sample(kept, np.maximum(weight[kept], level))
