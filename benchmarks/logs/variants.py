"""Harder forms of a task: a stochastic target, irrelevant columns, a fixed length, hidden state."""

from dataclasses import replace
from typing import Any

import numpy as np
from controllers import Controller
from simulation import Rng, Task


def softened(task: Task, noise: float = 0.25) -> Task:
    """The target takes a uniform action with this chance."""
    count = task.actions

    def controller(rng: Rng) -> Controller:
        greedy = task.controller(rng)
        return lambda obs: (1 - noise) * np.eye(count)[greedy(obs)] + noise / count

    return replace(task, controller=controller)


def cluttered(task: Task, extra: int) -> Task:
    """Columns that matter to nothing come first. A third are fixed, a third drift and a third are noise."""
    memory = np.array([1, 0.9, 0])[np.arange(extra) % 3]

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Any:
        after, reward, ended = task.step(rng, state[:, extra:], action)
        clutter = memory * state[:, :extra] + np.sqrt(1 - memory**2) * rng.normal(size=(len(state), extra))
        return np.hstack([clutter, after]), reward, ended

    def controller(rng: Rng) -> Controller:
        inner = task.controller(rng)
        return lambda obs: inner(obs[:, extra:])

    def reset(rng: Rng, n: int) -> np.ndarray:
        return np.hstack([rng.normal(size=(n, extra)), task.reset(rng, n)])

    return replace(task, reset=reset, step=step, controller=controller, true_lanes=4000)


def of_fixed_length(task: Task, length: int) -> Task:
    """Episodes terminate after so many steps, which are not observed."""

    def step(rng: Rng, state: np.ndarray, action: np.ndarray) -> Any:
        after, reward, ended = task.step(rng, state[:, 1:], action)
        return np.c_[state[:, 0] + 1, after], reward, ended | (state[:, 0] == length - 1)

    def reset(rng: Rng, n: int) -> np.ndarray:
        return np.c_[np.zeros(n), task.reset(rng, n)]

    return replace(task, reset=reset, step=step, observe=lambda state: task.observe(state[:, 1:]))


def hiding(task: Task, seen: list[int], width: int) -> Task:
    """Of `width` columns, only those `seen` are logged. The controller takes the others for 0."""
    places = np.eye(width)[seen]

    def controller(rng: Rng) -> Controller:
        inner = task.controller(rng)
        return lambda obs: inner(obs @ places)

    return replace(task, controller=controller, observe=lambda state: state[:, seen])
