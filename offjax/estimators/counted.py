"""A log whose states recur, as counts: its distinct states, and its logged (state, action) pairs."""

from typing import NamedTuple

import jax
import numpy as np

from offjax.data.distinct import distinct, index_in, is_whole, row_ids
from offjax.estimators.problem import Problem, once
from offjax.estimators.target import Target
from offjax.policy import BATCH_VALUES

FEW_STATES = 256
MAX_SINGLETONS = 0.1  # share of rows alone in their pair, which by Good and Turing is the chance of a new one
SAMPLER_DRAWS = 1 << 21  # over all states
SAMPLER_CALLS = (16, 256)


class CountedLog(NamedTuple):
    states: np.ndarray  # observations, with the step as a last column if `timed`
    actions: np.ndarray
    pairs: np.ndarray  # rows of (place in states, place in actions)
    pair: np.ndarray  # of each row
    following: np.ndarray  # each row's next state, which means nothing after a termination
    start: np.ndarray
    timed: bool

    @property
    def obs(self) -> np.ndarray:
        return self.states[:, :-1] if self.timed else self.states


@once
def has_discrete_states(problem: Problem) -> bool:
    """Whether the observations are ids, or recur with each action often enough to be counted."""
    log = problem.log
    whole = is_whole(log.obs)
    if whole and log.obs.shape[1] == 1:
        return True
    rows = slice(None, None, 1 + len(log.obs) // 2_000_000)
    state = row_ids(log.obs[rows])
    if state.max() < (FEW_STATES if whole else min(FEW_STATES, len(state) / 5)):
        return True
    visits = np.bincount(row_ids(np.c_[state, row_ids(log.action[rows])]))
    return bool((visits == 1).sum() <= MAX_SINGLETONS * len(state))


def is_countable(target: Target) -> bool:
    return target.discrete and has_discrete_states(target.problem)


@once
def counted_log(problem: Problem, timed: bool) -> CountedLog:
    log = problem.log
    obs, next_obs, starts = log.obs, log.next_obs, problem.starts
    if timed:
        obs, next_obs = with_step(obs, log.step), with_step(next_obs, log.step + 1)
        starts = with_step(starts, 0)
    every = np.concatenate([obs, next_obs[~log.terminated], starts])
    ids = row_ids(every)
    states = np.empty((ids.max() + 1, every.shape[1]), every.dtype)
    states[ids] = every
    following = np.zeros(len(obs), int)
    following[~log.terminated] = ids[len(obs) : -len(starts)]
    actions = distinct(log.action)
    codes, pair = np.unique(
        ids[: len(obs)] * len(actions) + index_in(actions, log.action), return_inverse=True
    )
    pairs = np.stack(np.divmod(codes, len(actions)), 1)
    return CountedLog(states, actions, pairs, pair, following, ids[-len(starts) :], timed)


def with_step(obs: np.ndarray, step: np.ndarray | int) -> np.ndarray:
    return np.c_[obs.reshape(len(obs), -1), np.broadcast_to(step, len(obs)).astype(np.int32)]


@once
def pair_probabilities(target: Target, timed: bool) -> np.ndarray:
    """The target's chance of each logged pair's action, in that pair's state."""
    problem, policy = target.problem, target.policy
    counted = counted_log(problem, timed)
    state = counted.pairs[:, 0]
    if policy is None:
        return np.bincount(counted.pair) / np.bincount(state[counted.pair])[state]
    obs, rng = counted.obs.astype(np.result_type(problem.log.obs, problem.starts)), problem.rng("sampler")
    calls, draws = 1, 1
    if policy.kind == "sampler":
        # Many calls in varying order, since a function may toss one coin for a batch, or reseed itself.
        calls = int(np.clip(SAMPLER_DRAWS // len(obs), *SAMPLER_CALLS))
        draws = max(1, SAMPLER_DRAWS // len(obs) // calls)
    size = max(1, BATCH_VALUES // 4 // (target.actions.n if policy.kind == "probabilities" else draws))
    codes, total = state * len(counted.actions) + counted.pairs[:, 1], np.zeros(len(state))
    for _ in range(calls):
        order = rng.permutation(len(obs))
        for part in np.split(order, range(size, len(obs), size)):
            choices = policy.distribution(jax.random.key(rng.integers(1 << 31)), obs[part], draws)
            options = choices.actions[:1] if policy.kind == "probabilities" else choices.actions
            action = index_in(counted.actions, options.reshape(-1, *options.shape[2:])).reshape(
                options.shape[:2]
            )
            wanted = part[:, None] * len(counted.actions) + action
            place = np.minimum(np.searchsorted(codes, wanted), len(codes) - 1)
            logged = (codes[place] == wanted) & (action >= 0)
            np.add.at(total, place[logged], choices.probabilities[logged])
    return total / calls
