"""Families of target policies for the control tasks."""

from collections.abc import Callable

import numpy as np

Controller = Callable[[np.ndarray], np.ndarray]


def cartpole(rng: np.random.Generator) -> Controller:
    gains = rng.uniform([-0.15, -0.3, -0.2, 0.2], [0.1, 0.1, 1, 1])
    bias = rng.normal(0, 0.05)
    return lambda obs: (obs @ gains > bias).astype(int)


def soft_cartpole(rng: np.random.Generator) -> Controller:
    gains = rng.uniform([-0.05, -0.1, 0.5, 0.2], [0.1, 0.3, 1.5, 1]) * rng.uniform(3, 12)

    def probabilities(obs: np.ndarray) -> np.ndarray:
        right = (1 + np.tanh(obs @ gains / 2)) / 2
        return np.stack([1 - right, right], 1)

    return probabilities


def pendulum(rng: np.random.Generator) -> Controller:
    pump, stiffness, damping, catch = rng.uniform([0.05, 6, 1, 0.7], [0.5, 14, 3, 0.95])

    def torque(obs: np.ndarray) -> np.ndarray:
        cos, sin, speed = obs.T
        swing = -pump * speed * (speed**2 / 2 + 15 * (cos - 1))
        return np.clip(np.where(cos > catch, -stiffness * sin - damping * speed, swing), -2, 2)[:, None]

    return torque


def regulator(rng: np.random.Generator) -> Controller:
    gains = np.kron(np.eye(3), rng.uniform(0.3, 1.5, (2, 1))) + rng.normal(0, 0.1, (6, 3))
    return lambda obs: np.clip(-obs @ gains, -1, 1)


def mountain_car(rng: np.random.Generator) -> Controller:
    lean, idle = rng.uniform([-0.01, 0], [0.01, 0.0003])

    def push(obs: np.ndarray) -> np.ndarray:
        drive = obs[:, 1] + lean * (obs[:, 0] + 0.5)
        return np.where(drive > idle, 2, np.where(drive < 0, 0, 1))

    return push


def acrobot(rng: np.random.Generator) -> Controller:
    first, second = rng.uniform([-1, 0.2], [0.1, 1])
    return lambda obs: 2 * (first * obs[:, 4] + second * obs[:, 5] > 0)


def boat(rng: np.random.Generator) -> Controller:
    aim, pull, brake = rng.uniform([-0.3, 0.5, 0], [0.3, 3, 1])
    return lambda obs: np.tanh(pull * (np.array([1, aim]) - obs[:, :2]) - brake * obs[:, 2:])


def inventory(rng: np.random.Generator) -> Controller:
    level, foresight = rng.uniform([3, 0], [7, 1.5])
    return lambda obs: np.clip(np.rint(level + foresight * obs[:, 1] - obs[:, 0]), 0, 4).astype(int)


def slippery_grid(rng: np.random.Generator) -> Controller:
    row, column = np.divmod(np.arange(144), 12)
    table = np.where(row == 11, 1, np.where(column == 11, 0, rng.integers(2, size=144)))
    table = np.where(rng.random(144) < 0.1, rng.integers(4, size=144), table)
    return lambda obs: table[obs.reshape(-1).astype(int)]


def hill_car(rng: np.random.Generator) -> Controller:
    gain, power = rng.uniform([200, 0.5], [2000, 1])
    return lambda obs: power * np.tanh(gain * obs[:, 1:] + 0.2)


def thermostat(rng: np.random.Generator) -> Controller:
    aim, foresight, sharpness = rng.uniform([-0.5, 0, 1], [1, 0.5, 6])

    def probabilities(obs: np.ndarray) -> np.ndarray:
        wanted = 1 + aim - obs[:, 0] - foresight * obs[:, 1]
        gaps = np.square(wanted[:, None] - np.arange(3))
        odds = np.exp(-sharpness * (gaps - gaps.min(1, keepdims=True)))
        return odds / odds.sum(1, keepdims=True)

    return probabilities


def queues(rng: np.random.Generator) -> Controller:
    priorities = rng.uniform(0.5, 2, 6)
    return lambda obs: (priorities * obs[:, :6]).argmax(1)
