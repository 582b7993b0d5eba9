"""The target's Markov chain over a log's counted states.

The actions are folded into the weights: a row counts for the target's probability over its pair's count.
That leaves one unknown per state, however many actions there are.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, spsolve


class Counts(NamedTuple):
    """Sums over the rows of each logged (state, action) pair."""

    visits: np.ndarray
    reward: np.ndarray
    moves: sparse.csr_array  # to each next state


class Chain(NamedTuple):
    moves: sparse.csr_array  # discounted
    reward: np.ndarray
    visits: np.ndarray
    missing: np.ndarray  # the target's probability of an action that was never logged there
    renormalised: bool


def fold(counts: Counts, state: np.ndarray, wanted: np.ndarray, gamma: float, ridge: float | None) -> Chain:
    """With a ridge this is LSTD on one-hot features, under which an unlogged pair is worth nothing.

    Without one, the target's probabilities are renormalised over the logged actions.
    """
    size = counts.moves.shape[1]
    wanted = wanted * (counts.visits > 0)
    covered, visits = np.bincount(state, wanted, size), np.bincount(state, counts.visits, size)
    divisor = covered[state] * counts.visits if ridge is None else counts.visits + ridge * visits.sum()
    weight = wanted / np.maximum(divisor, 1e-300)
    shares = sparse.csr_array((weight, (state, np.arange(len(state)))), (size, len(state)))
    missing = np.where(covered > 1 - 1e-12, 0, 1 - covered)
    return Chain(gamma * (shares @ counts.moves), shares @ counts.reward, visits, missing, ridge is None)


def state_values(chain: Chain, horizon: int | None) -> np.ndarray:
    """A state that the log never continues from is worth the mean of the others, rather than nothing."""
    known = chain.missing < 1
    share = chain.visits * known * chain.renormalised
    share = share / max(share.sum(), 1)
    if horizon is not None:
        values = np.zeros(len(known))
        for _ in range(horizon):
            values, before = chain.reward + chain.moves @ values, values
            values[~known] = share @ values
            if (values == before).all():
                break
        return values
    values, lost = (accumulate(chain.moves, part, None) for part in (chain.reward, 1.0 * ~known))
    return values + lost * (share @ values) / max(1 - share @ lost, 1e-9)


def accumulate(moves: sparse.csr_array, gain: np.ndarray, horizon: int | None) -> np.ndarray:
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
