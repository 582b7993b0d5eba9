"""The one rollout program, for data, truth and policy scores alike.

A job is one policy driving its own lanes. Rows stay on the device, a few steps at a time.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.envs.contract import Env
from offjax.envs.lanes import Lanes, Rows, at_random, select, start_lanes, step_lanes
from offjax.spaces import Box
from offjax.study.bench import Bench
from offjax.study.plan import key_for
from offjax.study.runtime.devices import stacked, tree_bytes
from offjax.study.subject import Subject

CHUNK_STEPS = 25
NEVER = np.iinfo(np.int32).max
CPU_JOBS = 10
# Fewer lanes than this leave an accelerator idle, so small stages round up to it and share a program.
ACCELERATOR_LANES = 6400


class Driver(NamedTuple):
    key: Any
    actor: Any  # the parameters of the target, or of a weaker snapshot
    limit: Any
    behaviour: Any = 0  # 0 is `actor`; the user's behaviours follow
    epsilon: Any = 0.0
    noise: Any = 0.0


def lane_bytes(env: Env) -> int:
    """A generous guess: a physics step's temporaries grow with the square of the body's size."""
    state, obs = jax.eval_shape(env.reset, jax.random.key(0))
    return 8 * tree_bytes(state) + 400 * min(obs.size, 64) ** 2 + 12 * CHUNK_STEPS * obs.size


class Rollouts:
    def __init__(self, bench: Bench, subject: Subject) -> None:
        assert subject.env
        self.bench, self.subject, self.env, self.lanes = bench, subject, subject.env, bench.task.lanes
        self.job_bytes = self.lanes * lane_bytes(self.env) + 8 * sum(w * w for w in bench.task.train.hidden)
        spread = bench.devices.spread
        self._start, self._roll = spread(self._start_job), spread(self._roll_job, shared=1)
        self._take = spread(lambda rows, step, lane: jax.tree.map(lambda c: c[step, lane], rows), shared=2)

    def width(self, jobs_per_seed: int, extra_bytes: int = 0) -> int:
        devices = self.bench.devices
        least = len(devices.devices) * math.ceil(ACCELERATOR_LANES / self.lanes)
        jobs = max(jobs_per_seed * len(self.bench.config.seeds), least)
        return devices.width(jobs, self.job_bytes + extra_bytes, CPU_JOBS)

    def load(self, drivers: Sequence[Driver], width: int) -> Driver:
        batch = stacked(drivers, width)
        narrow = jax.tree.map(lambda leaf: leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)), batch)
        return self.bench.devices.put(narrow)

    def start(self, drivers: Driver) -> Lanes:
        return self._start(drivers.key)

    def stream(
        self, drivers: Driver, lanes: Lanes, steps: int, hold: np.ndarray | None = None
    ) -> Iterator[tuple[Lanes, Rows]]:
        """Chunks of rows shaped (job, step, lane). A lane stands still from its step in `hold` on."""
        hold = np.full(lanes.age.shape, NEVER) if hold is None else hold
        hold = self.bench.devices.put(hold.astype(np.int32))
        for first in range(0, steps, CHUNK_STEPS):
            # Waiting keeps the host from queueing chunks, and their memory, far ahead of the device.
            lanes, rows = self._roll(jax.block_until_ready(lanes), drivers, hold, np.int32(first))
            yield lanes, rows

    def take(self, rows: Rows, count: int, chunk: int) -> Rows:
        """`count` random rows of each job, on the host."""
        rng = np.random.default_rng(key_for("sample", chunk))
        picks = (rng.integers(n, size=count, dtype=np.int32) for n in (CHUNK_STEPS, self.lanes))
        return jax.device_get(self._take(rows, *picks))

    def _start_job(self, key: jax.Array) -> Lanes:
        return start_lanes(self.env, jax.random.fold_in(jax.random.wrap_key_data(key), 0), self.lanes)

    @jax.default_matmul_precision("highest")
    def _roll_job(
        self, lanes: Lanes, driver: Driver, hold: jax.Array, first: jax.Array
    ) -> tuple[Lanes, Rows]:
        def one_step(lanes: Lanes, step: jax.Array) -> tuple[Lanes, Rows]:
            keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(driver.key), step + 1), 4)
            moved, rows = step_lanes(
                self.env, keys[0], lanes, self._act(driver, keys[1:], lanes.obs), driver.limit
            )
            return select(step < hold, moved, lanes), rows

        return jax.lax.scan(one_step, lanes, first + jnp.arange(CHUNK_STEPS))

    def _act(self, driver: Driver, keys: jax.Array, obs: jax.Array) -> jax.Array:
        actions, policies = self.env.actions, [self.subject.target, *self.subject.behaviours.values()]
        action = jnp.stack([policy.act(driver.actor, keys[0], obs) for policy in policies])[driver.behaviour]
        if isinstance(actions, Box):
            noisy = actions.nudge(action, driver.noise * jax.random.normal(keys[1], action.shape))
            action = jnp.where(driver.noise > 0, noisy, action)
        return at_random(actions, keys[2], action, driver.epsilon)


class Episodes(NamedTuple):
    """The first episode of each lane, on the host."""

    rewards: np.ndarray  # (job, lane, step), zero after the end
    length: np.ndarray  # (job, lane)
    terminated: np.ndarray


class EpisodeRecorder:
    def __init__(self, width: int, lanes: int, steps: int) -> None:
        shape = (width, lanes)
        self.episodes = Episodes(
            np.zeros((*shape, steps), np.float32), np.zeros(shape, int), np.zeros(shape, bool)
        )
        self.alive, self._step = np.ones(shape, bool), 0

    def add(self, rows: Rows) -> None:
        rewards, length, terminated = self.episodes
        flags = jax.device_get(rows._replace(obs=None, action=None, next_obs=None))  # type: ignore[arg-type]
        for step in range(min(CHUNK_STEPS, rewards.shape[-1] - self._step)):
            rewards[..., self._step + step] = self.alive * flags.reward[:, step]
            length += self.alive
            terminated |= self.alive & flags.terminated[:, step]
            self.alive &= ~flags.ended[:, step]
        self._step += CHUNK_STEPS
