"""Gymnasium's MuJoCo tasks, with a policy that a sweep trained as the target."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from simulation import Task

import offjax

NAMES = {"ant": "Ant-v5", "halfcheetah": "HalfCheetah-v5", "hopper": "Hopper-v5", "walker2d": "Walker2d-v5"}


def trained(folder: Path, task: str) -> Task:
    """A state is the positions and speeds, and then the observation."""
    env, policy = gymnasium.make(NAMES[task]).unwrapped, offjax.load_policy(folder, task)
    positions, physical = env.model.nq, env.model.nq + env.model.nv

    def state(obs: np.ndarray) -> np.ndarray:
        return np.r_[env.data.qpos, env.data.qvel, obs]

    def step_one(before: np.ndarray, action: np.ndarray) -> Any:
        env.set_state(before[:positions], before[positions:physical])
        obs, reward, ended, _, _ = env.step(action)
        return state(obs), reward, ended

    return Task(
        lambda rng, n: np.stack(
            [state(env.reset(seed=int(seed))[0]) for seed in rng.integers(1 << 31, size=n)]
        ),
        lambda rng, states, actions: tuple(map(np.array, zip(*map(step_one, states, actions), strict=True))),
        (env.action_space.shape[0], 1.0),
        1000,
        lambda rng: lambda obs: np.asarray(policy(obs)),
        lambda states: states[:, physical:],
        lanes=25,
        true_lanes=100,
    )
