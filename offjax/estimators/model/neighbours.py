"""The logged rows nearest to the target's simulated path."""

from typing import NamedTuple

import numpy as np

from offjax.estimators.model.columns import Inputs
from offjax.estimators.model.rollouts import Paths
from offjax.estimators.problem import JACKKNIFE_GROUPS, Problem

FOLD_ROWS = 5_000  # the most that are searched in each fold
REFERENCE_ROWS = 1024
OTHER_ACTION = 10.0  # the distance to a row with another discrete action, in deviations of a column


class Places(NamedTuple):
    """Along the path: the first place of every lane, then the second, and so on."""

    obs: np.ndarray
    action: np.ndarray
    step: np.ndarray
    mass: np.ndarray
    weight: np.ndarray  # these add up to the discounted length of the path
    lanes: int


class Neighbours(NamedTuple):
    rows: np.ndarray
    weight: np.ndarray  # the places' own, shared equally among the folds
    step: np.ndarray  # at which the row stands in for the path
    offsets: np.ndarray  # of each place from its nearest row, in each input
    usual: np.ndarray  # distances of some logged rows from those of other folds


def places_on(problem: Problem, paths: Paths, count: int) -> Places:
    lanes = min(count // 16, paths.obs.shape[1])
    step, lane, weight = paths.visits(problem.rng("places"), lanes, count // lanes)
    return Places(
        paths.obs[step, lane], paths.action[step, lane], step, paths.mass[step, lane], weight, lanes
    )


def neighbours(
    problem: Problem, inputs: Inputs, places: Places, relevance: np.ndarray | float = 1.0
) -> Neighbours:
    """Each place gives its weight to the nearest row of every fold, with columns scaled by `relevance`."""
    log, rng, count = problem.log, problem.rng("neighbours"), len(places.step)
    on_path = inputs(places.obs, places.action, places.step)
    metric = np.ones(on_path.shape[1], np.float32)
    metric[: log.obs.shape[1]] = relevance
    if inputs.action.codes is not None:
        metric[-inputs.action.codes.shape[1] :] = OTHER_ACTION

    def logged(rows: np.ndarray) -> np.ndarray:
        return inputs(log.obs[rows], log.action[rows], log.step[rows]) * metric

    reference = rng.choice(len(log.reward), REFERENCE_ROWS)
    points = np.vstack([on_path * metric, logged(reference)])
    nearest, distance = (
        np.empty((JACKKNIFE_GROUPS, len(points)), int),
        np.empty((JACKKNIFE_GROUPS, len(points))),
    )
    for fold in range(JACKKNIFE_GROUPS):
        rows = rng.permutation(np.flatnonzero(problem.fold == fold))[:FOLD_ROWS]
        place, distance[fold] = _nearest(logged(rows), points)
        nearest[fold] = rows[place]
    distance[problem.fold[reference], count + np.arange(REFERENCE_ROWS)] = np.inf
    closest = nearest[distance.argmin(0), np.arange(len(points))][:count]
    rows, place = np.unique(nearest[:, :count].ravel(), return_inverse=True)
    step = log.step[rows]
    if not inputs.longest:
        order = rng.permutation(len(place))
        step[place[order]] = np.tile(places.step, JACKKNIFE_GROUPS)[order]
    weight = np.bincount(place, np.tile(places.weight, JACKKNIFE_GROUPS)) / JACKKNIFE_GROUPS
    return Neighbours(rows, weight, step, points[:count] - logged(closest), distance.min(0)[count:])


def _nearest(known: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By matrix products, which unlike a tree take no longer in many dimensions."""
    lifted = np.c_[-2 * known, np.square(known).sum(1)].T.copy()
    parts = np.array_split(np.c_[points, np.ones(len(points), np.float32)], 1 + len(points) // 32)
    place = np.concatenate([(part @ lifted).argmin(1) for part in parts])
    return place, np.linalg.norm(points - known[place], axis=1)
