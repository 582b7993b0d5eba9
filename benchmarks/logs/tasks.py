"""Simulators, their logs under four behaviours, and the true values of their controllers."""

import dataclasses
import functools
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from controllers import Controller, controller

GAMMA = 0.99
ROWS = 100_000
BEHAVIOURS = ("half", "noisy", "other", "random")
LOGS = Path(tempfile.gettempdir()) / "offjax-benchmark-logs"
Rng = np.random.Generator


@dataclasses.dataclass(frozen=True)
class Task:
    reset: Callable[[Rng, int], np.ndarray]
    step: Callable[[Rng, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
    actions: int | tuple[int, float]  # a count, or the size and bound of a continuous action
    time_limit: int


@functools.cache
def _gymnax_step(name: str) -> Callable[..., Any]:
    import gymnax
    import jax
    import jax.numpy as jnp

    env, params = gymnax.make(name)
    blank = env.reset_env(jax.random.key(0), params)[1]
    fields = {
        "CartPole-v1": lambda o: {"x": o[0], "x_dot": o[1], "theta": o[2], "theta_dot": o[3]},
        "MountainCar-v0": lambda o: {"position": o[0], "velocity": o[1]},
        "MountainCarContinuous-v0": lambda o: {"position": o[0], "velocity": o[1]},
        "Pendulum-v1": lambda o: {"theta": jnp.arctan2(o[1], o[0]), "theta_dot": o[2]},
        "Acrobot-v1": lambda o: {
            "joint_angle1": jnp.arctan2(o[1], o[0]),
            "joint_angle2": jnp.arctan2(o[3], o[2]),
            "velocity_1": o[4],
            "velocity_2": o[5],
        },
    }[name]

    def step(obs: jax.Array, action: jax.Array) -> Any:
        obs, _, reward, ended, _ = env.step_env(
            jax.random.key(0), blank.replace(**fields(obs)), action, params
        )
        return obs, reward, ended

    return jax.jit(jax.vmap(step))


def _classic(name: str, noise: Any = 0.0) -> Callable[..., Any]:
    def step(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
        obs, reward, ended = map(np.asarray, _gymnax_step(name)(obs.astype(np.float32), action))
        return obs + np.multiply(noise, rng.standard_normal(obs.shape)), reward, ended

    return step


def _upright(rng: Rng, n: int) -> np.ndarray:
    return rng.uniform(-0.05, 0.05, (n, 4))


def _in_the_valley(rng: Rng, n: int) -> np.ndarray:
    return rng.uniform([-0.6, 0], [-0.4, 0], (n, 2))


def _angles(*angles: np.ndarray) -> list[np.ndarray]:
    return [wave(angle) for angle in angles for wave in (np.cos, np.sin)]


def _regulator(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
    """Three noisy masses on weak springs, each pushed by its own force."""
    position, speed = obs[:, ::2], obs[:, 1::2]
    speed = 0.98 * speed + 0.1 * (action + 0.2 * np.roll(position, 1, 1) - 0.3 * position)
    after = np.stack([position + 0.1 * speed, speed + rng.normal(0, 0.05, speed.shape)], 2)
    return after.reshape(-1, 6), -(obs**2).sum(1) - 0.1 * (action**2).sum(1), np.zeros(len(obs), bool)


def _boat(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
    """Cross a gusty current to a jetty, paying for time and fuel."""
    current = np.stack([np.zeros(len(obs)), 0.6 * np.cos(1.5 * obs[:, 0])], 1)
    speed = 0.8 * obs[:, 2:] + 0.2 * (action + current) + rng.normal(0, 0.1, action.shape)
    position = np.clip(obs[:, :2] + 0.05 * speed, -1.5, 1.5)
    docked = np.hypot(position[:, 0] - 1, position[:, 1]) < 0.3
    return np.hstack([position, speed]), -1 - 0.2 * (action**2).sum(1), docked


def _inventory(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
    """Order stock against a drifting random demand."""
    stock, trend = np.minimum(obs[:, 0] + action, 12), obs[:, 1]
    sold = np.minimum(stock, rng.gamma(4, np.exp(0.4 * trend) / 2))
    after = np.stack([stock - sold, 0.9 * trend + rng.normal(0, 0.4, len(obs))], 1)
    return after, 3 * sold - action - 0.2 * stock, np.zeros(len(obs), bool)


def _slippery_grid(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
    """Reach the far corner of a 12 by 12 grid past holes, slipping on one step in five."""
    move = np.where(rng.random(len(obs)) < 0.2, rng.integers(4, size=len(obs)), action)
    place = np.stack(np.divmod(obs, 12), 1) + np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[move]
    cell = np.clip(place, 0, 11) @ [12, 1]
    return cell, 1.0 * (cell == 143), np.isin(cell, (41, 75, 104, 143))


def _thermostat(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
    """Keep a room comfortable through a slow radiator, as the weather drifts."""
    room, radiator, weather = obs.T
    after = np.stack(
        [0.85 * room + 0.2 * radiator + 0.1 * weather, 0.6 * radiator + 0.5 * (action - 1), 0.97 * weather], 1
    )
    after += rng.normal(0, [0.1, 0.02, 0.25], after.shape)
    return after, np.exp(-(room**2)) - 0.1 * action, np.zeros(len(obs), bool)


def _queues(rng: Rng, obs: np.ndarray, action: np.ndarray) -> Any:
    """Serve one of six queues, whose arrival rates drift. An overflow ends the episode."""
    backlog, rates = obs[:, :6], obs[:, 6:]
    served = np.minimum(backlog, np.eye(6)[action])
    backlog = backlog - served + rng.exponential(0.05 + 0.17 * rates)
    rates = np.clip(0.5 + 0.95 * (rates - 0.5) + rng.normal(0, 0.08, rates.shape), 0, 1)
    return np.hstack([backlog, rates]), served.sum(1), backlog.max(1) > 2.5


TUNING = {
    "cartpole": Task(_upright, _classic("CartPole-v1"), 2, 500),
    "gusty-cartpole": Task(_upright, _classic("CartPole-v1", [0, 0.05, 0, 0.15]), 2, 200),
    "soft-cartpole": Task(_upright, _classic("CartPole-v1"), 2, 200),
    "pendulum": Task(
        lambda rng, n: np.stack([*_angles(rng.uniform(-np.pi, np.pi, n)), rng.uniform(-1, 1, n)], 1),
        _classic("Pendulum-v1"),
        (1, 2.0),
        200,
    ),
    "regulator": Task(lambda rng, n: rng.normal(0, 0.5, (n, 6)), _regulator, (3, 1.0), 100),
    "mountain-car": Task(_in_the_valley, _classic("MountainCar-v0"), 3, 200),
    "acrobot": Task(
        lambda rng, n: np.stack(
            [*_angles(*rng.uniform(-0.1, 0.1, (2, n))), *rng.uniform(-0.1, 0.1, (2, n))], 1
        ),
        _classic("Acrobot-v1"),
        3,
        500,
    ),
    "boat": Task(lambda rng, n: rng.uniform([-1, -1, 0, 0], [-0.8, 1, 0, 0], (n, 4)), _boat, (2, 1.0), 200),
    "inventory": Task(lambda rng, n: rng.uniform([0, -1], [5, 1], (n, 2)), _inventory, 5, 100),
    "slippery-grid": Task(lambda rng, n: np.zeros(n, int), _slippery_grid, 4, 100),
}
HELD_OUT = {
    "hill-car": Task(_in_the_valley, _classic("MountainCarContinuous-v0"), (1, 1.0), 300),
    "thermostat": Task(lambda rng, n: rng.normal(0, 1, (n, 3)), _thermostat, 3, 200),
    "queues": Task(lambda rng, n: rng.uniform(0, 1, (n, 12)), _queues, 6, 200),
}
TASKS = TUNING | HELD_OUT


def _act(task: Task, policy: Controller, noise: float, rng: Rng, obs: np.ndarray) -> np.ndarray:
    """Noise is the chance of a uniform action, or a Gaussian's width over the bound; 1 is uniform."""
    chosen = policy(obs)
    if isinstance(task.actions, int):
        if chosen.ndim == 2:
            chosen = (rng.random((len(obs), 1)) > chosen.cumsum(1)[:, :-1]).sum(1)
        return np.where(rng.random(len(obs)) < noise, rng.integers(task.actions, size=len(obs)), chosen)
    bound = task.actions[1]
    if noise == 1:
        return rng.uniform(-bound, bound, chosen.shape)
    return np.clip(chosen + rng.normal(0, noise * bound, chosen.shape), -bound, bound)


def collect(task: Task, policy: Controller, noise: float, rows: int, rng: Rng) -> dict[str, np.ndarray]:
    """Whole episodes one after another, the last of them cut at `rows`."""
    lanes, parts = 500, []
    while sum(len(part[0]) for part in parts) < rows:
        obs, alive, steps = task.reset(rng, lanes), np.ones(lanes, bool), []
        while alive.any() and len(steps) < task.time_limit:
            obs = obs.astype(np.float32) if obs.dtype.kind == "f" else obs
            action = _act(task, policy, noise, rng, obs)
            after, reward, ended = task.step(rng, obs, action)
            cut = ~ended & (len(steps) + 1 == task.time_limit)
            steps.append((alive, obs, action, reward, after.astype(obs.dtype), ended, cut))
            alive = alive & ~ended
            obs = np.where(alive.reshape(-1, *[1] * (obs.ndim - 1)), after, obs)
        kept, *columns = (np.stack(column, 1) for column in zip(*steps, strict=True))
        parts.append([column[kept] for column in columns])
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    log = {
        name: np.concatenate(part)[:rows] for name, part in zip(names, zip(*parts, strict=True), strict=True)
    }
    log["truncated"][-1] = ~log["terminated"][-1]
    return log


def true_value(task: Task, policy: Controller, rng: Rng, lanes: int = 10_000) -> tuple[float, float]:
    """The mean return with no time limit, and its standard error. The steps left out weigh under 0.1%."""
    obs, alive, total = task.reset(rng, lanes), np.ones(lanes, bool), np.zeros(lanes)
    for step in range(700):
        after, reward, ended = task.step(rng, obs, _act(task, policy, 0, rng, obs))
        total += GAMMA**step * np.where(alive, reward, 0)
        alive &= ~ended
        obs = np.where(alive.reshape(-1, *[1] * (obs.ndim - 1)), after, obs)
        if not alive.any():
            break
    return total.mean(), total.std() / lanes**0.5


def make_log(folder: Path, name: str, index: int, behaviour: str) -> Path:
    """Write a log and its truth, unless they are there already."""
    path = folder / f"{name}.{index}.{behaviour}.npz"
    if not path.exists():
        task, target = TASKS[name], controller(name, index)
        rng = np.random.default_rng([index, *name.encode(), *behaviour.encode()])
        sources = {
            "half": [(target, 0), (target, 1)],
            "noisy": [(target, 0.3)],
            "other": [(controller(name, index + 1000), 0.1)],
            "random": [(target, 1)],
        }[behaviour]
        parts = [collect(task, policy, noise, ROWS // len(sources), rng) for policy, noise in sources]
        folder.mkdir(parents=True, exist_ok=True)
        log = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
        np.savez(path, truth=_truth(name, index), **log)
    return path


@functools.cache
def _truth(name: str, index: int) -> tuple[float, float]:
    return true_value(TASKS[name], controller(name, index), np.random.default_rng(index))


def rival_curve(python: str, path: Path, *options: str) -> np.ndarray:
    """Rows of seconds, steps and value."""
    command = [python, str(Path(__file__).with_name("rival_fqe.py")), str(path), *options]
    return np.array(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))
