"""LSTD and FQI on one-hot features, whose moments are sparse counts.

The actions are folded into the weights: a row counts for the target's probability over its pair's count.
That leaves one unknown per state, however many actions there are.
"""

import operator
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, spsolve

from offjax.data.distinct import distinct, index_in, is_whole
from offjax.data.log import Log
from offjax.estimators.fitted_q import TableQ
from offjax.estimators.problem import TOLERANCE, Estimate, Problem
from offjax.estimators.target import Target
from offjax.estimators.weights import discrete_log_ratio, path_mass

SAMPLER_DRAWS = 1 << 21  # over all states
# Gamma 1 is taken as a limit, so that paths that never end show as huge values.
NEARLY_ONE = 1 - 1e-13
ENDLESS_STEPS = 1e9


def has_discrete_states(log: Log) -> bool:
    """Whether the observations are ids, or recur often enough to be counted."""
    whole = is_whole(log.obs)
    if whole and log.obs.shape[1] == 1:
        return True
    obs = log.obs[:: 1 + len(log.obs) // 2_000_000]
    return len(distinct(obs)) <= (max(len(obs) / 2, 256) if whole else len(obs) / 5)


class Counts(NamedTuple):
    """Sums over the rows of each logged (state, action) pair."""

    visits: np.ndarray
    reward: np.ndarray
    moves: sparse.csr_array  # to each next state


class Chain(NamedTuple):
    """The target's Markov chain, renormalised over the logged actions."""

    moves: sparse.csr_array  # discounted
    reward: np.ndarray
    visits: np.ndarray
    missing: np.ndarray  # the target's probability of an action that was never logged there

    @property
    def dead_ends(self) -> np.ndarray:
        return self.missing > 1 - 1e-12


def fit_table(problem: Problem, target: Target) -> Estimate | None:
    log, gamma, ridge = problem.log, min(problem.gamma, NEARLY_ONE), problem.ridge or 0.0
    countable = problem.features == "auto" and target.actions.levels is not None and has_discrete_states(log)
    if not (countable or problem.features == "one-hot"):
        return None
    states = distinct(np.concatenate([log.obs, log.next_obs[~log.terminated], problem.starts]))
    actions = distinct(log.action)
    codes, pair = np.unique(
        index_in(states, log.obs) * len(actions) + index_in(actions, log.action), return_inverse=True
    )
    pairs = np.stack(np.divmod(codes, len(actions)), 1)
    start, following = index_in(states, problem.starts), index_in(states, log.next_obs)
    if target.policy is None:
        wanted = np.bincount(pair) / np.bincount(pairs[pair, 0])[pairs[:, 0]]
    else:
        wanted = _probabilities(target, states, actions, pairs)

    def count(rows: np.ndarray) -> Counts:
        on = rows[~log.terminated[rows]]
        moves = sparse.csr_array((np.ones(len(on)), (pair[on], following[on])), (len(pairs), len(states)))
        visits, reward = (np.bincount(pair[rows], w, len(pairs)) for w in (None, log.reward[rows]))
        return Counts(visits, reward, moves)

    whole = count(np.arange(len(pair)))
    chain = _fold(whole, pairs[:, 0], wanted, gamma, ridge)
    state_values = _values(chain, problem.horizon)
    values = [state_values[start].mean()]
    for block, subset in enumerate(problem.subsets[1:]):
        rest = Counts(*map(operator.sub, whole, count(np.flatnonzero(problem.block == block))))
        replicate = _values(_fold(rest, pairs[:, 0], wanted, gamma, ridge), problem.horizon)
        values.append(np.average(replicate[start], weights=problem.start_weights(subset)))

    def along_path(per_state: np.ndarray) -> float:
        return float(_accumulate(chain.moves, per_state.astype(float), problem.horizon)[start].mean())

    lost = along_path(chain.dead_ends)
    skipped = along_path(chain.missing * ~chain.dead_ends) / max(along_path(~chain.dead_ends), 1e-300)
    endless = problem.gamma == 1 and along_path(chain.reward != 0) > ENDLESS_STEPS
    later = state_values if problem.horizon is None else _values(chain, problem.horizon - 1)
    q = (whole.reward + problem.gamma * (whole.moves @ later)) / whole.visits
    doubts: tuple[str, ...] = ()
    if problem.horizon is None and not (target.policy is None or ridge or endless):
        td = log.reward + problem.gamma * state_values[following] * ~log.terminated - q[pair]
        mass = path_mass(problem, discrete_log_ratio(pairs[pair, 1], wanted[pair]))
        doubts = _hidden_state(np.bincount(log.episode, mass * td), values[0])
    return Estimate(
        doubts=doubts,
        method=f"a table of {len(states):,} states and {len(actions):,} actions",
        values=np.array(values),
        q=TableQ(states, actions, pairs, q),
        final_values=state_values[following[log.last]],
        uncovered=float(np.clip(lost + (1 - lost) * skipped, 0, 1)),
        failure="The system is singular: some of the target's paths never end, so at gamma 1 their rewards "
        "have no sum. Pass a horizon, or a gamma below 1."
        if endless
        else None,
    )


def _hidden_state(drifts: np.ndarray, value: float) -> tuple[str, ...]:
    """If the observation is the whole state, TD errors along the target's path sum to nothing but noise."""
    if abs(drifts.sum()) <= max(3 * np.linalg.norm(drifts), TOLERANCE / 2 * abs(value), 1e-9):
        return ()
    return (
        f"Episodes that follow the target earn {drifts.sum():+.3g} beyond what the table predicts, so the "
        "observation seems to hide part of the state, such as the step. Add it, or try --features fourier.",
    )


def _probabilities(target: Target, states: np.ndarray, actions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    assert target.policy is not None
    draws = max(16, SAMPLER_DRAWS // len(states))
    choices = target.policy.along(jax.random.key(target.problem.seed), states, draws, thin=False)
    state = np.arange(len(states)).repeat(choices.probabilities.shape[1])
    action = index_in(actions, choices.actions.reshape(len(state), -1))
    logged = action >= 0
    entries = choices.probabilities.ravel()[logged], (state[logged], action[logged])
    return sparse.csr_array(entries, (len(states), len(actions)))[pairs[:, 0], pairs[:, 1]]


def _fold(counts: Counts, state: np.ndarray, wanted: np.ndarray, gamma: float, ridge: float) -> Chain:
    size = counts.moves.shape[1]
    wanted = wanted * (counts.visits > 0)
    covered, visits = np.bincount(state, wanted, size), np.bincount(state, counts.visits, size)
    weight = wanted / np.maximum(covered[state] * counts.visits, 1e-300)
    weight *= visits[state] / np.maximum(visits[state] + ridge * visits.sum(), 1)
    fold = sparse.csr_array((weight, (state, np.arange(len(state)))), (size, len(state)))
    return Chain(gamma * (fold @ counts.moves), fold @ counts.reward, visits, np.maximum(1 - covered, 0))


def _values(chain: Chain, horizon: int | None) -> np.ndarray:
    """A state that the log never continues from is worth the mean of the others, rather than nothing."""
    known, share = ~chain.dead_ends, chain.visits * ~chain.dead_ends
    share = share / max(share.sum(), 1)
    if horizon is not None:
        values = np.zeros(len(known))
        for _ in range(horizon):
            values, before = chain.reward + chain.moves @ values, values
            values[~known] = share @ values
            if (values == before).all():
                break
        return values
    values, lost = (_accumulate(chain.moves, part, None) for part in (chain.reward, 1.0 * ~known))
    return values + lost * (share @ values) / max(1 - share @ lost, 1e-9)


def _accumulate(moves: sparse.csr_array, gain: np.ndarray, horizon: int | None) -> np.ndarray:
    """The discounted sum of `gain` along the chain, from each state."""
    total = np.zeros_like(gain)
    if not gain.any():
        return total
    if horizon is not None:
        for _ in range(horizon):
            total = gain + moves @ total
        return total
    system = sparse.eye_array(len(gain), format="csr") - moves
    # A chain that mixes fast fills in a factorisation, and one that mixes slowly stalls an iteration.
    if len(gain) > 300:
        with np.errstate(all="ignore"):
            total, _ = bicgstab(
                system, gain, np.cos(np.arange(len(gain))) * gain.std(), rtol=1e-13, maxiter=300
            )
        if abs(system @ total - gain).max() < 1e-10 * abs(gain).max():
            return total
    return np.atleast_1d(spsolve(system, gain))
