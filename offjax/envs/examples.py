"""Small MDPs that each show one way for a linear estimator to succeed or fail.

"Perdomo" is Perdomo, Krishnamurthy, Bartlett and Kakade (2022). `mass` is the data's share on the first
of two states. Rewards and features may depend on `gamma`, so an example is built for one discount.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from offjax.envs.tabular import TabularMDP
from offjax.errors import InputError

# The first state leads to the second, which leads to itself.
CHAIN = ((0, 1), (0, 1))


def perdomo_3_5(*, gamma: float = 0.9, stay: float = 0.7, noise: float = 0.0) -> TabularMDP:
    """Equation 3.5: the Lyapunov norm is 1 / (1 - (stay gamma)^2), small however long the horizon."""
    return _process([[stay, 1 - stay], [0.0, 1.0]], [1, 0], [[1], [0]], [1, 0], gamma, noise)


def perdomo_4_2_1(*, gamma: float = 0.9, mass: float = 0.9, noise: float = 0.0) -> TabularMDP:
    """Section 4.2.1: FQI diverges where LSTD is exact. The rewards make theta* = 1."""
    return _process(CHAIN, [1 - 2 * gamma, 2 - 2 * gamma], [[1], [2]], [mass, 1 - mass], gamma, noise)


def perdomo_4_3_1(*, gamma: float = 0.9, mass: float | None = None, noise: float = 0.0) -> TabularMDP:
    """Section 4.3.1: the data covers both states, yet at the default mass the problem is singular."""
    if not 0 < gamma < 1:
        raise InputError(f"this example needs 0 < gamma < 1, but gamma is {gamma}")
    mass = 4 * (1 - gamma) / (2 - gamma) ** 2 if mass is None else mass
    return _process(
        CHAIN, [-gamma / (2 - 2 * gamma), 1], [[1.0], [2 / gamma]], [mass, 1 - mass], gamma, noise
    )


def twin(*, gamma: float = 0.9, gap: float = 1.0, noise: float = 0.0) -> TabularMDP:
    """The moments of `perdomo_4_3_1`, with values that differ from its own by `gap`."""
    return perdomo_4_3_1(gamma=gamma, noise=noise).twin(gap)


def tsitsiklis_van_roy(*, gamma: float = 0.9, noise: float = 0.0) -> TabularMDP:
    """Theta to 2 theta under equal weights: FQI diverges if gamma > 5/6. The rewards make theta* = 1."""
    return perdomo_4_2_1(gamma=gamma, mass=0.5, noise=noise)


def baird(*, gamma: float = 0.99, reward: float = 0.0, noise: float = 0.0) -> TabularMDP:
    """Seven states under the target's action. It breaks incremental TD, but FQI is stable on it."""
    features = np.column_stack([np.diag([2] * 6 + [1]), [1] * 6 + [2]])
    return _process(np.eye(7)[[6] * 7], np.full(7, reward), features, np.full(7, 1 / 7), gamma, noise)


def boyan(*, gamma: float = 1.0, noise: float = 0.0) -> TabularMDP:
    """States 12 to 1, stepping down by one or two until 0, with on-policy data. At gamma 1, V(i) = -2i."""
    transitions = (np.eye(12, k=1) + np.eye(12, k=2)) / 2
    features = np.maximum(0, 1 - np.abs(np.arange(12)[:, None] / 4 - np.arange(4)))
    chain = _process(transitions, [-3] * 11 + [-2], features, np.full(12, 1 / 12), gamma, noise)
    return dataclasses.replace(chain, data=chain.occupancy(gamma=1))


def amortila_jiang_xie(*, gamma: float = 0.9, reward: float = 1.0, noise: float = 0.0) -> TabularMDP:
    """The covariance has full rank, yet the data never shows the state that pays."""
    return _process(CHAIN, [0, reward], [[gamma], [1.0]], [1, 0], gamma, noise)


def random(
    *,
    gamma: float = 0.9,
    seed: int = 0,
    states: int = 12,
    actions: int = 2,
    dimension: int | None = 4,
    branching: int = 3,
    concentration: float = 1.0,
    noise: float = 0.0,
) -> TabularMDP:
    """A random MDP whose Q is exactly linear in Gaussian features, or one-hot ones if `dimension` is None.

    An action leads to one of `branching` states. The data is Dirichlet: the lower its `concentration`,
    the more uneven. Mean rewards lie within 1/2, so that `noise` up to 1/2 keeps rewards within 1.
    """
    if min(states, actions, branching, 1 if dimension is None else dimension) < 1 or not concentration > 0:
        raise InputError("states, actions, dimension, branching and concentration must all be positive")
    rng, pairs = np.random.default_rng(seed), states * actions
    reachable = rng.random((states, actions, states)).argsort(-1) < branching
    transitions = reachable * rng.exponential(size=reachable.shape)
    transitions /= transitions.sum(-1, keepdims=True)
    policy = rng.dirichlet(np.ones(actions), states)
    data = rng.dirichlet(np.full(pairs, concentration)).reshape(states, actions)
    features = np.eye(pairs) if dimension is None else rng.standard_normal((pairs, dimension))
    features = features.reshape(states, actions, -1)
    q = features @ rng.standard_normal(features.shape[-1])
    rewards = q - gamma * transitions @ (policy * q).sum(1)
    rewards /= 2 * np.abs(rewards).max()
    return TabularMDP(transitions, rewards, features, policy, data, np.full(states, 1 / states), gamma, noise)


def _process(
    transitions: ArrayLike,
    rewards: ArrayLike,
    features: ArrayLike,
    data: ArrayLike,
    gamma: float,
    noise: float,
) -> TabularMDP:
    """An MDP with one action that starts in its first state."""
    moves, pay, phi, mass = (np.expand_dims(table, 1) for table in (transitions, rewards, features, data))
    return TabularMDP(moves, pay, phi, np.ones(pay.shape), mass, np.eye(len(pay))[0], gamma, noise)


EXAMPLES: dict[str, Callable[..., TabularMDP]] = {
    "perdomo-3-5": perdomo_3_5,
    "perdomo-4-2-1": perdomo_4_2_1,
    "perdomo-4-3-1": perdomo_4_3_1,
    "twin": twin,
    "tsitsiklis-van-roy": tsitsiklis_van_roy,
    "baird": baird,
    "boyan": boyan,
    "amortila-jiang-xie": amortila_jiang_xie,
    "random": random,
}
