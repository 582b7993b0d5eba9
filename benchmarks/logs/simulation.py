"""A task, its logs under several behaviours, and the true values of its controllers."""

import dataclasses
from collections.abc import Callable

import numpy as np
from controllers import Controller

GAMMA = 0.99
Rng = np.random.Generator
Columns = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Task:
    reset: Callable[[Rng, int], np.ndarray]
    step: Callable[[Rng, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
    actions: int | tuple[int, float]  # a count, or the size and bound of a continuous action
    time_limit: int
    controller: Callable[[Rng], Controller]  # draws one from a family
    observe: Callable[[np.ndarray], np.ndarray] = lambda state: state
    lanes: int = 500  # episodes simulated at once
    true_lanes: int = 10_000


def act(task: Task, policy: Controller, noise: float, rng: Rng, obs: np.ndarray) -> tuple[np.ndarray, ...]:
    """Actions and their propensities, which are NaN if continuous.

    Noise is the chance of a uniform action, or a Gaussian's width over the bound; 1 is uniform.
    """
    chosen = policy(obs)
    if isinstance(task.actions, int):
        shares = chosen if chosen.ndim == 2 else np.eye(task.actions)[chosen]
        if chosen.ndim == 2:
            chosen = (rng.random((len(obs), 1)) > chosen.cumsum(1)[:, :-1]).sum(1)
        action = np.where(rng.random(len(obs)) < noise, rng.integers(task.actions, size=len(obs)), chosen)
        return action, (1 - noise) * shares[np.arange(len(obs)), action] + noise / task.actions
    bound, unknown = task.actions[1], np.full(len(obs), np.nan)
    if noise == 1:
        return rng.uniform(-bound, bound, chosen.shape), unknown
    return np.clip(chosen + rng.normal(0, noise * bound, chosen.shape), -bound, bound), unknown


def collect(task: Task, policy: Controller, noise: float, rows: int, rng: Rng) -> Columns:
    """Whole episodes one after another, the last of them cut at `rows`."""
    parts = []
    while sum(len(part[0]) for part in parts) < rows:
        state, alive, steps = task.reset(rng, task.lanes), np.ones(task.lanes, bool), []
        while alive.any() and len(steps) < task.time_limit:
            state = state.astype(np.float32) if state.dtype.kind == "f" else state
            obs = task.observe(state)
            action, propensity = act(task, policy, noise, rng, obs)
            after, reward, ended = task.step(rng, state, action)
            cut = ~ended & (len(steps) + 1 == task.time_limit)
            next_obs = task.observe(after.astype(state.dtype))
            steps.append((alive, obs, action, reward, next_obs, ended, cut, propensity))
            alive = alive & ~ended
            state = np.where(alive.reshape(-1, *[1] * (state.ndim - 1)), after, state)
        kept, *columns = (np.stack(column, 1) for column in zip(*steps, strict=True))
        parts.append([column[kept] for column in columns])
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "propensity")
    log = {
        name: np.concatenate(part)[:rows] for name, part in zip(names, zip(*parts, strict=True), strict=True)
    }
    log["truncated"][-1] = ~log["terminated"][-1]
    return log


def true_value(task: Task, policy: Controller, rng: Rng) -> tuple[float, float]:
    """The mean return with no time limit, and its standard error. The steps left out weigh under 0.1%."""
    lanes = task.true_lanes
    state, alive, total = task.reset(rng, lanes), np.ones(lanes, bool), np.zeros(lanes)
    for step in range(700):
        after, reward, ended = task.step(rng, state, act(task, policy, 0, rng, task.observe(state))[0])
        total += GAMMA**step * np.where(alive, reward, 0)
        alive &= ~ended
        state = np.where(alive.reshape(-1, *[1] * (state.ndim - 1)), after, state)
        if not alive.any():
            break
    return total.mean(), total.std() / lanes**0.5
