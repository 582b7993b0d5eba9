"""The logged rows nearest to the target's simulated path."""

from typing import NamedTuple

import numpy as np

from offjax.estimators.model.columns import Inputs
from offjax.estimators.model.rollouts import Paths
from offjax.estimators.problem import Problem

PARTS = 20
PART_ROWS = 5_000  # the most that are searched in each
BATCH_POINTS = 32
REFERENCE_ROWS = 1024
OTHER_ACTION = 10.0  # the distance to a row with another discrete action, in deviations of a column


class PathPoints(NamedTuple):
    """Along the path: the first place of every lane, then the second, and so on."""

    obs: np.ndarray
    action: np.ndarray
    step: np.ndarray
    mass: np.ndarray
    weight: np.ndarray  # these add up to the discounted length of the path
    lanes: int


class Neighbours(NamedTuple):
    rows: np.ndarray
    weight: np.ndarray  # the places' own, shared equally among the parts
    step: np.ndarray  # at which the row stands in for the path
    offsets: np.ndarray  # of each place from its nearest row, in each input
    usual: np.ndarray  # distances of some logged rows from those of other folds


def places_on(problem: Problem, paths: Paths, count: int) -> PathPoints:
    lanes = min(count // 16, paths.obs.shape[1])
    step, lane, weight = paths.visits(problem.rng("places"), lanes, count // lanes)
    return PathPoints(
        paths.obs[step, lane], paths.action[step, lane], step, paths.mass[step, lane], weight, lanes
    )


def neighbours(
    problem: Problem, inputs: Inputs, places: PathPoints, relevance: np.ndarray | float = 1.0
) -> Neighbours:
    """Each place gives its weight to the nearest row in each of several parts of the log.

    An episode's rows are dealt to the parts in turn. If a row competed with the one after it, it would win
    more often when it led away from the path, and the winners' outcomes would be biased.
    """
    log, rng, count = problem.log, problem.rng("neighbours"), len(places.step)
    on_path = inputs(places.obs, places.action, places.step)
    metric = np.ones(on_path.shape[1], np.float32)
    metric[: log.obs.shape[1]] = relevance
    if inputs.action.codes is not None:
        metric[-inputs.action.codes.shape[1] :] = OTHER_ACTION

    def logged(rows: np.ndarray) -> np.ndarray:
        return inputs(log.obs[rows], log.action[rows], log.step[rows]) * metric

    reference, points = rng.choice(len(log.reward), REFERENCE_ROWS), on_path * metric
    part_of = (log.step + rng.permutation(len(log.start_obs))[log.episode]) % PARTS
    nearest, distance = np.empty((PARTS, count), int), np.empty((PARTS, count))
    usual = np.full(REFERENCE_ROWS, np.inf)
    for part in range(PARTS):
        rows = rng.permutation(np.flatnonzero(part_of == part))[:PART_ROWS]
        known = logged(rows)
        place, distance[part] = _nearest(known, points)
        nearest[part] = rows[place]
        # A logged row is measured against the other folds.
        apart = _nearest(known, logged(reference), problem.fold[reference, None] == problem.fold[rows])[1]
        usual = np.minimum(usual, apart)
    closest = nearest[distance.argmin(0), np.arange(count)]
    rows, place = np.unique(nearest.ravel(), return_inverse=True)
    step = log.step[rows]
    if not inputs.longest:
        order = rng.permutation(len(place))
        step[place[order]] = np.tile(places.step, PARTS)[order]
    weight = np.bincount(place, np.tile(places.weight, PARTS)) / PARTS
    return Neighbours(rows, weight, step, points - logged(closest), usual[np.isfinite(usual)])


def _nearest(
    known: np.ndarray, points: np.ndarray, barred: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """By matrix products, which unlike a tree take no longer in many dimensions."""
    lifted = np.c_[-2 * known, np.square(known).sum(1)].T.copy()
    padded, place = np.c_[points, np.ones(len(points), np.float32)], np.empty(len(points), int)
    for first in range(0, len(points), BATCH_POINTS):
        batch = slice(first, first + BATCH_POINTS)
        scores = padded[batch] @ lifted
        if barred is not None:
            scores[barred[batch]] = np.inf
        place[batch] = scores.argmin(1)
    distance = np.linalg.norm(points - known[place], axis=1)
    return place, distance if barred is None else np.where(barred.all(1), np.inf, distance)
