"""Where the target's simulated path leaves the log."""

import numpy as np

from offjax.data.distinct import index_in
from offjax.estimators.estimate import MAX_GAPS, Coverage, Gap, stake
from offjax.estimators.model.lookahead import Lookahead
from offjax.estimators.model.neighbours import Neighbours, PathPoints
from offjax.estimators.problem import Problem

PROBED_PLACES = 256


def relevance(problem: Problem, lookahead: Lookahead, places: PathPoints) -> np.ndarray:
    """A factor for each column, by how much Q moves when it is shuffled. Irrelevant ones count for little."""
    log, rng = problem.log, problem.rng("relevance")
    some, rows = rng.choice(len(places.step), PROBED_PLACES), rng.choice(len(log.reward), PROBED_PLACES)
    obs, action, step = places.obs[some], places.action[some], places.step[some]

    def q(obs: np.ndarray) -> np.ndarray:
        return lookahead.q(0 * step, obs, action, step, np.random.default_rng(0), 1)

    plain, columns = q(obs), np.eye(obs.shape[1], dtype=bool)
    moved = np.array([(q(np.where(column, log.obs[rows], obs)) - plain).std() for column in columns])
    return np.sqrt(moved / max(moved.max(), 1e-300) + 0.5 / len(moved))


def path_coverage(lookahead: Lookahead, places: PathPoints, near: Neighbours) -> Coverage:
    """A path is lost once it is farther from the log than any sampled row is from the other folds."""
    outside = np.linalg.norm(near.offsets, axis=1) > near.usual.max()
    if (levels := lookahead.ensemble.inputs.action.levels) is not None:
        outside |= index_in(levels, places.action) < 0
    first = np.flatnonzero(outside & (outside.reshape(-1, places.lanes).cumsum(0).ravel() == 1))
    leaving, values = places.mass[first] / places.lanes, lookahead.v(places.obs, places.step)
    column, gaps = np.minimum(abs(near.offsets[first]).argmax(1), places.obs.shape[1]), []
    for one in np.unique(column):
        example, share = first[column == one][leaving[column == one].argmax()], leaving[column == one].sum()
        in_obs = int(one) if one < places.obs.shape[1] else None
        gaps.append(Gap(places.obs[example], places.action[example], float(share), in_obs))
    worst = tuple(sorted(gaps, key=lambda gap: -gap.share)[:MAX_GAPS])
    return Coverage(float(leaving.sum()), float(leaving @ stake(values[first], values)), worst)
