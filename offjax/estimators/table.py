"""The value of the counted MDP, for logs whose states and actions recur."""

import functools
import operator

import numpy as np
from scipy import sparse

from offjax.estimators.chain import Chain, Counts, accumulate, fold, state_values
from offjax.estimators.clock import is_timed
from offjax.estimators.counted import CountedLog, counted_log, is_countable, pair_probabilities
from offjax.estimators.estimate import (
    MAX_GAPS,
    Baseline,
    Coverage,
    Estimate,
    Gap,
    failed,
    rare_outcomes,
    stake,
)
from offjax.estimators.history import hidden_state
from offjax.estimators.problem import Problem, once
from offjax.estimators.q_functions import TableQ
from offjax.estimators.target import Target

# Gamma 1 is taken as a limit, so that paths that never end show as huge values.
NEARLY_ONE = 1 - 1e-13
ENDLESS_STEPS = 1e9
ENDLESS = (
    "The system is singular: some of the target's paths never end, so at gamma 1 their rewards have no sum. "
    "Pass a horizon, or a gamma below 1."
)
HISTORY_ROWS = 200_000


def table(problem: Problem, target: Target) -> Estimate | None:
    return fit_table(target, None) if is_countable(target) else None


@once
def fit_table(target: Target, ridge: float | None) -> Estimate:
    problem, timed = target.problem, is_timed(target.problem, target.discrete)
    log, counted, wanted = problem.log, counted_log(problem, timed), pair_probabilities(target, timed)
    state, gamma = counted.pairs[:, 0], min(problem.gamma, NEARLY_ONE)
    description = f"a table of {len(counted.states):,} states{' with the step' if timed else ''}"
    description += f" and {len(counted.actions):,} actions"

    whole = _count(problem, counted, np.arange(len(log.reward)))
    chain = fold(whole, state, wanted, gamma, ridge)
    starts = np.bincount(counted.start, minlength=len(counted.states)) / len(counted.start)
    occupancy = accumulate(chain.moves.T.tocsr(), starts, problem.horizon)
    if problem.gamma == 1 and occupancy @ (chain.reward != 0) > ENDLESS_STEPS:
        return failed(description, ENDLESS)

    def solve(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
        """V and Q. A pair that these counts lack has its state's value."""
        chain = fold(counts, state, wanted, gamma, ridge)
        v = state_values(chain, problem.horizon)
        later = v if problem.horizon is None else state_values(chain, problem.horizon - 1)
        divisor = np.maximum(counts.visits + (ridge or 0) * counts.visits.sum(), 1e-300)
        return v, np.where(
            counts.visits > 0, (counts.reward + gamma * (counts.moves @ later)) / divisor, v[state]
        )

    v, q = solve(whole)
    values = problem.mean_over_starts(v[counted.start])
    held_out = Baseline(v[state[counted.pair]], q[counted.pair], v[counted.following])
    for block in range(len(values) - 1):
        rows = np.flatnonzero(problem.block == block)
        rest_v, rest_q = solve(Counts(*map(operator.sub, whole, _count(problem, counted, rows))))
        others = (
            counted.start
            if problem.given_starts is not None
            else counted.start[problem.episode_block != block]
        )
        values[1 + block] = rest_v[others].mean()
        pair = counted.pair[rows]
        held_out.v[rows], held_out.q[rows] = rest_v[state[pair]], rest_q[pair]
        held_out.next_v[rows] = rest_v[counted.following[rows]]

    weight = occupancy[state] * wanted * (q != 0 if problem.gamma == 1 else 1)
    residuals = log.reward - (whole.reward / whole.visits)[counted.pair]
    return Estimate(
        description,
        values,
        q=TableQ(counted.states, counted.actions, counted.pairs, q, timed),
        start_q=functools.partial(float, values[0]),
        rare_error=rare_outcomes(weight**2 @ (1 / whole.visits), weight.sum(), residuals),
        coverage=_coverage(problem, counted, chain, starts, stake(v, q)),
        exact=not ridge,
        doubts=() if problem.one_step else _hidden_state(problem, counted, v),
        baseline=lambda rows: Baseline(*(column[rows] for column in held_out)),
    )


def _count(problem: Problem, counted: CountedLog, rows: np.ndarray) -> Counts:
    log, shape = problem.log, (len(counted.pairs), len(counted.states))
    on = rows[~log.terminated[rows]]
    moves = sparse.csr_array((np.ones(len(on)), (counted.pair[on], counted.following[on])), shape)
    visits, reward = (np.bincount(counted.pair[rows], part, shape[0]) for part in (None, log.reward[rows]))
    return Counts(visits, reward, moves)


def _coverage(
    problem: Problem, counted: CountedLog, chain: Chain, starts: np.ndarray, stakes: np.ndarray
) -> Coverage:
    """Follow the target until its first unlogged action."""
    if not chain.missing.any():
        return Coverage()
    staying = sparse.diags_array(1 - chain.missing * chain.renormalised) @ chain.moves
    leaving = np.maximum(accumulate(staying.T.tocsr(), starts, problem.horizon), 0) * chain.missing
    worst = [place for place in np.argsort(-leaving)[:MAX_GAPS] if leaving[place] > 1e-9]
    gaps = tuple(Gap(counted.obs[place], None, float(leaving[place])) for place in worst)
    return Coverage(float(min(leaving.sum(), 1)), float(leaving @ stakes), gaps)


def _hidden_state(problem: Problem, counted: CountedLog, v: np.ndarray) -> tuple[str, ...]:
    """Within each pair, the reward and the next state's value must not depend on the row before."""
    log = problem.log
    rows = np.flatnonzero(log.step > 0)[:HISTORY_ROWS]
    pair, before = counted.pair[rows], counted.pairs[counted.pair[rows - 1]]
    outcomes = np.c_[log.reward[rows], v[counted.following[rows]] * ~log.terminated[rows]]
    same_action = before[:, 1] == counted.pairs[pair, 1]
    past = np.c_[log.reward[rows - 1], v[before[:, 0]], before[:, 1], same_action, log.step[rows]]
    visits = np.maximum(np.bincount(pair), 1)

    def within_pairs(columns: np.ndarray) -> np.ndarray:
        centred = np.stack([one - (np.bincount(pair, one) / visits)[pair] for one in columns.T], 1)
        return centred * (centred.std(0) > 1e-9 * abs(columns).max(0))

    return hidden_state(within_pairs(past), within_pairs(outcomes), outcomes.var(0)) if len(rows) else ()
