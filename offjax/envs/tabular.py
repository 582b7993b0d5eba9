"""Finite MDPs with linear features, where values and population moments are known exactly."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from offjax.data.transitions import Transitions
from offjax.envs.contract import Env
from offjax.errors import InputError
from offjax.linear.moments import Moments
from offjax.linear.system import RANK_TOLERANCE
from offjax.spaces import Discrete

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float64

FeatureRows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# How far rounding may move a sum of probabilities from 1, or a singular value from 0.
TOLERANCE = 1e-9


@dataclasses.dataclass(frozen=True, eq=False)
class TabularMDP:
    """An evaluation problem: an MDP, a target policy, features, and a distribution that data is drawn from.

    >>> loop = TabularMDP([[[0.5]]], [[1.0]], [[[1.0]]], policy=[[1]], data=[[1]], start=[1], gamma=1)
    >>> loop.values().item()
    2.0
    """

    transitions: Float64[np.ndarray, "S A S"]  # what a row lacks of 1 is the chance of terminating
    rewards: Float64[np.ndarray, "S A"]  # means
    features: Float64[np.ndarray, "S A d"]
    policy: Float64[np.ndarray, "S A"]
    data: Float64[np.ndarray, "S A"]
    start: Float64[np.ndarray, " S"]
    gamma: float
    noise: float = 0.0  # a reward is uniform within this distance of its mean

    def __post_init__(self) -> None:
        if np.ndim(self.features) != 3 or not np.size(self.features):
            raise InputError(
                f"features must have shape (states, actions, d), but has {np.shape(self.features)}"
            )
        states, actions, d = np.shape(self.features)
        for name, table in {
            "features": _table("features", self.features, (states, actions, d)),
            "rewards": _table("rewards", self.rewards, (states, actions)),
            "transitions": _chances("transitions", self.transitions, (states, actions, states), -1, least=0),
            "policy": _chances("policy", self.policy, (states, actions), -1),
            "data": _chances("data", self.data, (states, actions)),
            "start": _chances("start", self.start, (states,)),
        }.items():
            object.__setattr__(self, name, table)
        self._discount(self.gamma)
        if not 0 <= self.noise < np.inf:
            raise InputError(f"noise must be finite and not negative, but is {self.noise}")

    def values(self, gamma: float | None = None) -> Float64[np.ndarray, " S"]:
        """The target's expected discounted return from each state."""
        return np.linalg.solve(self._bellman(gamma), (self.policy * self.rewards).sum(1))

    def q_values(self, gamma: float | None = None) -> Float64[np.ndarray, "S A"]:
        return self.rewards + self._discount(gamma) * self.transitions @ self.values(gamma)

    def occupancy(self, gamma: float | None = None) -> Float64[np.ndarray, "S A"]:
        """The target's discounted visits from `start`, scaled to sum to 1: on-policy data."""
        visits = np.maximum(np.linalg.solve(self._bellman(gamma).T, self.start), 0)
        return visits[:, None] * self.policy / visits.sum()

    def state_features(self) -> Float64[np.ndarray, "S d"]:
        """Features averaged over the target's actions, so that V is `state_features() @ theta`."""
        return np.einsum("sa,sad->sd", self.policy, self.features)

    def moments(self, data: ArrayLike | None = None) -> Moments:
        """The moments of infinitely many rows from `data`, scaled to a count of 1."""
        mass, x = self._mass(data), self.features.reshape(self.rewards.size, -1)
        arrivals = np.tensordot(mass, self.transitions, 2)[:, None] * self.policy
        weighted = x.T * mass.ravel()
        sums = (
            weighted @ x,
            weighted @ (self.transitions @ self.state_features()).reshape(x.shape),
            (x.T * arrivals.ravel()) @ x,
            weighted @ self.rewards.ravel(),
            np.float64(1),
        )
        with jax.enable_x64(True):
            return Moments(*map(jnp.asarray, sums))

    def sample(self, rng: np.random.Generator, n: int, data: ArrayLike | None = None) -> FeatureRows:
        """Independent rows `(phi, next_phi, reward, terminated)`, with the next action from the target."""
        chances = self._outcome_chances(data)
        x, y, reward, terminated = self._rows(rng.choice(chances.size, n, p=chances))
        return x, y, reward + self.noise * rng.uniform(-1, 1, n), terminated

    def transitions_from(
        self, rng: np.random.Generator, n: int, data: ArrayLike | None = None
    ) -> tuple[Transitions, np.ndarray]:
        """Independent transitions whose observation is the state's number, and the target's next actions."""
        chances, pairs = self._outcome_chances(data), self.rewards.size
        pair, following = np.divmod(rng.choice(chances.size, n, p=chances), pairs + 1)
        (state, next_state), (action, next_action) = np.divmod(
            [pair, following % pairs], self.rewards.shape[1]
        )
        reward, never = self.rewards.take(pair) + self.noise * rng.uniform(-1, 1, n), np.zeros(n, bool)
        rows = Transitions(
            state[:, None], action, reward, next_state[:, None], following == pairs, never, never
        )
        return rows, next_action

    def outcomes(self, data: ArrayLike | None = None) -> tuple[*FeatureRows, np.ndarray]:
        """Every row that `sample` can give, with its mean reward, and then its probability as a weight."""
        chances = self._outcome_chances(data)
        possible = np.flatnonzero(chances)
        return *self._rows(possible), chances[possible]

    def twin(self, gap: float = 1.0) -> TabularMDP:
        """An MDP with other rewards and the same moments, whose Q differs by `gap` (RMS over the data).

        It exists when sigma_min is 0 (Perdomo et al., 2022, Theorem 3). If (C - gamma X) v = 0, the reward
        r + (gamma y - x)'v leaves E[x r] as it was, and lowers Q by x'v.
        """
        m = jax.device_get(self.moments())
        spectrum, basis = np.linalg.eigh(m.cov)
        kept = spectrum > RANK_TOLERANCE * spectrum[-1]
        whitener = basis[:, kept] / np.sqrt(spectrum[kept])
        _, gains, directions = np.linalg.svd(whitener.T @ (m.cov - self.gamma * m.cross) @ whitener)
        if not gains.size or gains[-1] > TOLERANCE:
            raise InputError(
                f"only a singular MDP has a twin, but sigma_min is {gains.min(initial=np.inf):.3g}"
            )
        v = whitener @ directions[-1]
        v *= gap * np.sign(v[np.abs(v).argmax()])  # LAPACK may return either sign
        change = (self.gamma * self.transitions @ self.state_features() - self.features) @ v
        return dataclasses.replace(self, rewards=self.rewards + change)

    def env(self, limit: int) -> Env:
        """A simulator with one-hot observations. The observation after a termination is all zero."""
        states, actions = self.rewards.shape
        chances = np.concatenate([self.transitions, self._end_chances()[..., None]], -1)

        def draw(key: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
            state = jax.random.categorical(key, jnp.log(weights)).astype(jnp.int32)
            return state, jax.nn.one_hot(state, states, dtype=jnp.float32)

        def reset(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            return draw(key, jnp.asarray(self.start, jnp.float32))

        def step(
            key: jax.Array, state: jax.Array, action: jax.Array
        ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
            move_key, noise_key = jax.random.split(key)
            following, obs = draw(move_key, jnp.asarray(chances, jnp.float32)[state, action])
            noise = jax.random.uniform(noise_key, (), jnp.float32, -self.noise, self.noise)
            reward = jnp.asarray(self.rewards, jnp.float32)[state, action] + noise
            terminated = following == states
            return jnp.where(terminated, state, following), obs, reward, terminated

        deterministic = not self.noise and ((chances > 0).sum(-1) == 1).all()
        return Env(reset, step, Discrete(actions), limit, bool(deterministic))

    def _discount(self, gamma: float | None) -> float:
        gamma = self.gamma if gamma is None else gamma
        if not 0 <= gamma <= 1:
            raise InputError(f"gamma must be between 0 and 1, but is {gamma}")
        return gamma

    def _bellman(self, gamma: float | None) -> np.ndarray:
        """I - gamma P, for the target's chain P over states."""
        gamma, chain = self._discount(gamma), np.einsum("sa,sat->st", self.policy, self.transitions)
        if gamma == 1 and np.abs(np.linalg.eigvals(chain)).max() > 1 - TOLERANCE:
            raise InputError("gamma 1 needs a target policy that terminates from every state")
        return np.eye(len(chain)) - gamma * chain

    def _mass(self, data: ArrayLike | None) -> np.ndarray:
        return self.data if data is None else _chances("data", data, self.data.shape)

    def _end_chances(self) -> np.ndarray:
        missing = 1 - self.transitions.sum(-1)
        return np.where(missing > TOLERANCE, missing, 0)

    def _outcome_chances(self, data: ArrayLike | None) -> np.ndarray:
        """Flat over (state-action, next state-action), where one more next state-action is the end."""
        pairs = self.rewards.size
        onward = (self.transitions[..., None] * self.policy).reshape(pairs, pairs)
        following = np.column_stack([onward, self._end_chances().ravel()])
        return (self._mass(data).reshape(pairs, 1) * following).ravel()

    def _rows(self, outcomes: np.ndarray) -> FeatureRows:
        pairs = self.rewards.size
        pair, following = np.divmod(outcomes, pairs + 1)
        table = np.pad(self.features.reshape(pairs, -1), ((0, 1), (0, 0)))
        return table.take(pair, 0), table.take(following, 0), self.rewards.take(pair), following == pairs


def _table(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    table = np.array(value, np.float64)
    if table.shape != shape:
        raise InputError(f"{name} must have shape {shape} to match the features, but has {table.shape}")
    if not np.isfinite(table).all():
        raise InputError(f"{name} must be finite")
    table.flags.writeable = False
    return table


def _chances(
    name: str, value: ArrayLike, shape: tuple[int, ...], axis: int | None = None, least: float = 1
) -> np.ndarray:
    table = _table(name, value, shape)
    if table.min() < 0:
        raise InputError(f"{name} must hold probabilities, but has the negative entry {table.min():g}")
    totals = np.ravel(table.sum(axis))
    wrong = totals[(totals < least - TOLERANCE) | (totals > 1 + TOLERANCE)]
    if wrong.size:
        subject = name if axis is None else f"each row of {name}"
        raise InputError(f"{subject} must sum to {'1' if least else 'at most 1'}, not {wrong[0]:.10g}")
    return table
