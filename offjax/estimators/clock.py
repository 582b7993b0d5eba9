"""Whether episodes end by the clock, so that the step must join the state."""

import numpy as np

from offjax.estimators.coding import action_code, state_columns
from offjax.estimators.counted import counted_log, has_discrete_states
from offjax.estimators.problem import Problem, once
from offjax.estimators.trees import class_probabilities

MAX_ROWS = 4_000  # that end, and as many that do not
MIN_EXPLAINED = 0.02  # of the variance in ends that the observation and action leave
MIN_ENDS = 10


@once
def is_timed(problem: Problem, discrete: bool) -> bool:
    """Whether the step tells more of which rows terminate than their observations and actions do."""
    log = problem.log
    if problem.one_step or log.terminated.sum() < MIN_ENDS:
        return False
    if discrete and has_discrete_states(problem):
        pair, step = counted_log(problem, False).pair, log.step
        surprise = log.terminated - (np.bincount(pair, log.terminated) / np.bincount(pair))[pair]
    else:
        rng, code = problem.rng("clock"), action_code(problem, discrete)
        sides = (np.flatnonzero(log.terminated == side) for side in (False, True))
        rows = np.concatenate([rng.permutation(side)[:MAX_ROWS] for side in sides])
        ended, step = log.terminated[rows], log.step[rows]
        own = class_probabilities(
            problem, lambda rows: np.c_[state_columns(problem, rows), code(log.action[rows])], rows, 1 * ended
        )
        surprise = np.where(ended, 1 - own, own - 1)
    count, total, squares = (np.bincount(step, part) for part in (None, surprise, surprise**2))
    # Products of different rows of one step have mean zero, unless the step matters.
    explained = ((total**2 - squares) / np.maximum(count, 1)).sum()
    noise = np.sqrt(2 * np.square(squares / np.maximum(count, 1)) @ (count > 1))
    return bool(explained > max(MIN_EXPLAINED * squares.sum(), 5 * noise, 1))


@once
def fixed_length(problem: Problem) -> int | None:
    """The length at which every episode that gets so far terminates."""
    final = problem.log.terminated[problem.log.step == problem.log.step.max()]
    return int(problem.log.step.max()) + 1 if len(final) >= MIN_ENDS and final.all() else None
