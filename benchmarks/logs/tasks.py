"""Control tasks, whose observation is the whole state and whose episodes are long."""

import functools
from collections.abc import Callable
from typing import Any

import controllers
import numpy as np
from simulation import Rng, Task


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


def _hanging(rng: Rng, n: int) -> np.ndarray:
    return np.stack([*_angles(*rng.uniform(-0.1, 0.1, (2, n))), *rng.uniform(-0.1, 0.1, (2, n))], 1)


def _at_any_angle(rng: Rng, n: int) -> np.ndarray:
    return np.stack([*_angles(rng.uniform(-np.pi, np.pi, n)), rng.uniform(-1, 1, n)], 1)


def _between(low: Any, high: Any) -> Callable[[Rng, int], np.ndarray]:
    return lambda rng, n: rng.uniform(low, high, (n, len(low)))


def _normal(deviation: float, size: int) -> Callable[[Rng, int], np.ndarray]:
    return lambda rng, n: rng.normal(0, deviation, (n, size))


GUSTS = [0, 0.05, 0, 0.15]
TUNING = {
    "cartpole": Task(_upright, _classic("CartPole-v1"), 2, 500, controllers.cartpole),
    "gusty-cartpole": Task(_upright, _classic("CartPole-v1", GUSTS), 2, 200, controllers.cartpole),
    "soft-cartpole": Task(_upright, _classic("CartPole-v1"), 2, 200, controllers.soft_cartpole),
    "pendulum": Task(_at_any_angle, _classic("Pendulum-v1"), (1, 2.0), 200, controllers.pendulum),
    "regulator": Task(_normal(0.5, 6), _regulator, (3, 1.0), 100, controllers.regulator),
    "mountain-car": Task(_in_the_valley, _classic("MountainCar-v0"), 3, 200, controllers.mountain_car),
    "acrobot": Task(_hanging, _classic("Acrobot-v1"), 3, 500, controllers.acrobot),
    "boat": Task(_between([-1, -1, 0, 0], [-0.8, 1, 0, 0]), _boat, (2, 1.0), 200, controllers.boat),
    "inventory": Task(_between([0, -1], [5, 1]), _inventory, 5, 100, controllers.inventory),
    "slippery-grid": Task(lambda rng, n: np.zeros(n, int), _slippery_grid, 4, 100, controllers.slippery_grid),
}
HELD_OUT = {
    "hill-car": Task(
        _in_the_valley, _classic("MountainCarContinuous-v0"), (1, 1.0), 300, controllers.hill_car
    ),
    "thermostat": Task(_normal(1, 3), _thermostat, 3, 200, controllers.thermostat),
    "queues": Task(_between([0] * 12, [1] * 12), _queues, 6, 200, controllers.queues),
}
