"""Tasks with short episodes or discrete states: bandits, treatments, and Gymnasium's toy text."""

from typing import Any

import gymnasium
import numpy as np
from controllers import Controller
from scipy.special import expit
from simulation import GAMMA, Rng, Task
from sklearn import datasets

ONE_STEP = {"time_limit": 1, "lanes": 5000, "true_lanes": 200_000}


def _softmax_controller(weights: np.ndarray) -> Controller:
    def probabilities(obs: np.ndarray) -> np.ndarray:
        scores = obs @ weights
        odds = np.exp(scores - scores.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    return probabilities


def offers(columns: int, actions: int) -> Task:
    """One decision. Three columns drive the chance of a sale, and every controller looks at them."""
    tastes = np.random.default_rng(columns).normal(size=(3, actions))

    def step(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
        odds = (np.tanh(obs[:, :3]) * tastes.T[action]).sum(1) + 1.5 * (abs(obs[:, 0]) > 1) + obs[:, 1] - 0.5
        return obs, 1.0 * (rng.random(len(obs)) < expit(odds)), np.ones(len(obs), bool)

    def controller(rng: Rng) -> Controller:
        return _softmax_controller(np.eye(columns, 3) @ (tastes + 1.5 * rng.normal(size=tastes.shape)))

    def reset(rng: Rng, n: int) -> np.ndarray:
        return rng.normal(size=(n, columns))

    return Task(reset, step, actions, controller=controller, **ONE_STEP)


def treatment(steps: int) -> Task:
    """Dose a patient for a few steps. The only reward is survival at the end."""

    def step(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
        time, illness, toxin, age = obs.T
        illness = 0.9 * illness + 0.25 + 0.1 * age - 0.35 * action + rng.normal(0, 0.3, len(obs))
        toxin = 0.7 * toxin + 0.15 * action**2 + rng.normal(0, 0.05, len(obs))
        ended = time == steps - 1
        survives = rng.random(len(obs)) < expit(2 - 1.5 * illness - 1.5 * toxin - 0.5 * age)
        return np.c_[time + 1, illness, toxin, age], 1.0 * (ended & survives), ended

    def reset(rng: Rng, n: int) -> np.ndarray:
        return rng.normal([0, 1, 0, 0], [0, 0.7, 0, 1], (n, 4))

    def controller(rng: Rng) -> Controller:
        gains, bias = rng.uniform([0.5, -1.5, -0.3], [1.5, 0, 0.3]), rng.uniform(0, 1)
        return lambda obs: np.clip(np.rint(obs @ gains + bias), 0, 2).astype(int)

    return Task(reset, step, 3, steps, controller, lambda state: state[:, 1:], 2000, 200_000)


def subscribers(plans: int, regions: int) -> Task:
    """A plan that changes and a region that does not, both one-hot, and a mood. Subscribers may leave."""
    world = np.random.default_rng(plans)
    moves = world.dirichlet(np.full(plans, 0.4), (plans, 3)).cumsum(-1)
    fees, appeal = world.uniform(1, 3, plans), world.normal(0, 0.3, (regions, 3))

    def coded(plan: np.ndarray, region: np.ndarray, mood: np.ndarray) -> np.ndarray:
        return np.c_[np.eye(plans)[plan], np.eye(regions)[region], mood]

    def step(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
        plan, region, n = obs[:, :plans].argmax(1), obs[:, plans:-1].argmax(1), len(obs)
        mood = 0.8 * obs[:, -1] + appeal[region, action] + rng.normal(0, 0.3, n)
        moved = (rng.random((n, 1)) > moves[plan, action, :-1]).sum(1)
        return coded(moved, region, mood), fees[plan] - 0.2 * action, rng.random(n) < expit(-2.5 - mood)

    def reset(rng: Rng, n: int) -> np.ndarray:
        return coded(rng.integers(plans, size=n), rng.integers(regions, size=n), rng.normal(size=n))

    def controller(rng: Rng) -> Controller:
        weights = rng.normal(size=(plans + regions + 1, 3))
        return lambda obs: (obs @ weights).argmax(1)

    return Task(reset, step, 3, 100, controller, true_lanes=20_000)


def classification(name: str) -> Task:
    """One of scikit-learn's bundled data sets as a bandit, which pays 1 for the right label."""
    x, label = getattr(datasets, f"load_{name}")(return_X_y=True)
    x, classes = (x - x.mean(0)) / np.maximum(x.std(0), 1e-9), label.max() + 1

    def reset(rng: Rng, n: int) -> np.ndarray:
        # A little noise keeps rows from recurring, which would make this a table.
        rows = rng.integers(len(x), size=n)
        return np.c_[label[rows], x[rows] + rng.normal(0, 0.1, x[rows].shape)]

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Any:
        return state, 1.0 * (action == state[:, 0]), np.ones(len(state), bool)

    def controller(rng: Rng) -> Controller:
        seen = rng.choice(len(x), 5 * classes)
        gram = x[seen].T @ x[seen] + 10 * np.eye(x.shape[1])
        return _softmax_controller(8 * np.linalg.solve(gram, x[seen].T @ np.eye(classes)[label[seen]]))

    return Task(reset, step, int(classes), controller=controller, observe=lambda s: s[:, 1:], **ONE_STEP)


def toy_text(name: str, **options: Any) -> Task:
    """Gymnasium's own transition table. Controllers are optimal, with some chance of a random action."""
    env = gymnasium.make(name, **options).unwrapped
    states, actions = int(env.observation_space.n), int(env.action_space.n)
    table = np.zeros((states, actions, 3, 4))
    for state, action in np.ndindex(states, actions):
        table[state, action, : len(env.P[state][action])] = env.P[state][action]
    chance, following, reward, ended = np.moveaxis(table, -1, 0)
    following, q = following.astype(int), np.zeros((states, actions))
    for _ in range(500):
        q = (chance * (reward + GAMMA * (1 - ended) * q.max(1)[following])).sum(-1)

    def step(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
        pick = obs, action, (rng.random((len(obs), 1)) > chance[obs, action].cumsum(1)[:, :-1]).sum(1)
        return following[pick], reward[pick], ended[pick] > 0

    def controller(rng: Rng) -> Controller:
        noise = rng.uniform(0, 0.1, (states, 1))
        shares = (1 - noise) * np.eye(actions)[q.argmax(1)] + noise / actions
        return lambda obs: shares[obs.reshape(-1).astype(int)]

    def reset(rng: Rng, n: int) -> np.ndarray:
        return rng.choice(states, n, p=env.initial_state_distrib)

    return Task(reset, step, actions, 100, controller, true_lanes=50_000)
