"""The one rollout program, for data, truth and policy scores alike.

A job is one policy driving its own lanes. Rows stay on the device, a chunk of steps at a time.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.data.transitions import Transitions
from offjax.envs.lanes import Lanes, Simulator, epsilon_greedy, select
from offjax.errors import InputError
from offjax.policy import Policy
from offjax.spaces import Box
from offjax.study.config import BLOCKS, JOBS_PER_SOURCE, horizon
from offjax.study.context import TaskContext
from offjax.study.plan import key_for
from offjax.study.runtime.devices import stacked, tree_bytes

CHUNK_ROWS = 2500  # of one job
MAX_CHUNK_STEPS = 350
CPU_LANES = 500
NO_LIMIT = np.iinfo(np.int32).max


class Replay(NamedTuple):
    """Each lane repeats an earlier episode up to its `fork`, and draws fresh randomness from there."""

    fork: Any  # (lanes,)
    keys: Any  # (lanes, 2), those of the earlier episodes
    actions: Any  # (steps, lanes, ...)


class Behaviour(NamedTuple):
    """How one job acts."""

    actor: Any  # the parameters of the target, or of a weaker snapshot
    keys: Any = None  # (lanes, 2)
    cut_at: Any = NO_LIMIT
    policy: Any = 0  # 0 is `actor`; the user's behaviours follow
    epsilon: Any = 0.0
    noise: Any = 0.0
    replay: Replay | None = None


def lane_bytes(simulator: Simulator) -> int:
    """A physics step's temporaries grow with the square of the body's size."""
    lane = jax.eval_shape(simulator.start, jax.random.split(jax.random.key(0), 1))
    return 8 * tree_bytes(lane) + 60 * min(lane.obs.size, 64) ** 2


class Rollouts:
    """Episodes of data last as long as the truth looks ahead, so that the data shows all that it counts."""

    def __init__(
        self, context: TaskContext, simulator: Simulator, policies: Sequence[Policy], obs_size: int
    ) -> None:
        config, task = context.config, context.task
        self.simulator, self._policies, self._devices = simulator, policies, context.devices
        self.exact = simulator.deterministic and policies[0].kind == "deterministic"
        self.within, self.horizon = min(task.truth.within, simulator.limit), int(horizon(max(config.gamma)))
        self.episode_steps = max(self.within + self.horizon, simulator.limit)
        # More lanes than this would each stop short of a whole episode.
        self.lanes = min(task.lanes, math.ceil(config.rows / JOBS_PER_SOURCE / self.episode_steps))
        chunks = math.ceil(self.episode_steps / min(max(CHUNK_ROWS // self.lanes, 1), MAX_CHUNK_STEPS))
        self.chunk_steps = math.ceil(self.episode_steps / chunks)

        actor_bytes = 4 * sum(width**2 for width in task.train.hidden) * task.trained
        row_bytes = 4 * (2 * obs_size + math.prod(simulator.actions.shape) + 2)
        per_lane = lane_bytes(simulator) + 2 * self.chunk_steps * row_bytes + 16 * simulator.actions.n
        self.job_bytes = self.lanes * per_lane + actor_bytes
        self._start = self._devices.jit_vmap(self._start_job)
        self._roll = self._devices.jit_vmap(self._roll_job, shared=2)

    def batch_size(self, jobs: int, other_bytes: int) -> int:
        """In whole sets of blocks where it can be, so that a batch of random data holds nothing else."""
        size = self._devices.batch_size(jobs, self.job_bytes + other_bytes, max(CPU_LANES // self.lanes, 1))
        return size if size < BLOCKS else BLOCKS * math.ceil(size / BLOCKS)

    def lane_keys(self, *purpose: str | int, first: int = 0) -> np.ndarray:
        return np.stack([key_for(*purpose, first + lane) for lane in range(self.lanes)])

    def stream(self, behaviours: Sequence[Behaviour], size: int, steps: int) -> Iterator[Transitions]:
        """Chunks of rows shaped (job, step, lane), for `size` jobs of which the first are `behaviours`."""
        batch = stacked([self._with_replay(behaviour) for behaviour in behaviours], size)
        batch = jax.tree.map(lambda leaf: jnp.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype)), batch)
        all_random = np.bool_(all(behaviour.epsilon == 1 for behaviour in behaviours))
        lanes = self._start(batch)
        for first in range(0, steps, self.chunk_steps):
            lanes, rows, valid = self._roll(lanes, batch, np.int32(first), all_random)
            # Waiting also keeps the host from queueing chunks, and their memory, far ahead of the device.
            if not np.asarray(valid).all():
                raise InputError(
                    f"a policy gave an action outside 0 to {self.simulator.actions.n - 1}, or probabilities "
                    "that do not sum to 1, at a state that the simulator reached"
                )
            yield rows

    def _with_replay(self, behaviour: Behaviour) -> Behaviour:
        """All jobs share one program, so where any may replay the others replay no steps."""
        if self.exact or behaviour.replay:
            return behaviour
        actions = self.simulator.actions
        none = np.zeros(
            (self.within, self.lanes, *actions.shape), np.float32 if isinstance(actions, Box) else np.int32
        )
        return behaviour._replace(replay=Replay(np.zeros(self.lanes, int), behaviour.keys, none))

    def _start_job(self, behaviour: Behaviour) -> Lanes:
        return self.simulator.start(
            _at_step(behaviour.replay.keys if behaviour.replay else behaviour.keys, 0)
        )

    @jax.default_matmul_precision("highest")
    def _roll_job(
        self, lanes: Lanes, behaviour: Behaviour, first: jax.Array, all_random: jax.Array
    ) -> tuple[Lanes, Transitions, jax.Array]:
        actions, replay = self.simulator.actions, behaviour.replay

        def one_step(lanes: Lanes, step: jax.Array) -> tuple[Lanes, Transitions]:
            key = jax.random.fold_in(jax.random.wrap_key_data(behaviour.keys[0]), NO_LIMIT - step)
            action, keys = self._act(behaviour, key, lanes.obs, all_random), behaviour.keys
            if replay:
                action, keys = select(step < replay.fork, (replay.actions[step], replay.keys), (action, keys))
            return self.simulator.step(_at_step(keys, step + 1), lanes, action, behaviour.cut_at)

        lanes, rows = jax.lax.scan(one_step, lanes, first + jnp.arange(self.chunk_steps))
        valid = (
            jnp.bool_(True)
            if isinstance(actions, Box)
            else ((rows.action >= 0) & (rows.action < actions.n)).all()
        )
        return lanes, rows, valid

    def _act(self, behaviour: Behaviour, key: jax.Array, obs: jax.Array, all_random: jax.Array) -> jax.Array:
        actions, (policy_key, noise_key, epsilon_key) = self.simulator.actions, jax.random.split(key, 3)
        blank = jnp.zeros_like(jax.eval_shape(lambda: actions.sample(key, len(obs))))

        def follow_policy() -> jax.Array:
            target, *others = self._policies
            sampled = [
                policy.sample(policy_key, obs) for policy in (target.with_params(behaviour.actor), *others)
            ]
            return jnp.stack(sampled).astype(blank.dtype)[behaviour.policy]

        action = jax.lax.cond(all_random, lambda: blank, follow_policy)
        if isinstance(actions, Box):
            noisy = actions.nudge(action, behaviour.noise * jax.random.normal(noise_key, action.shape))
            action = jnp.where(behaviour.noise > 0, noisy, action)
        return epsilon_greedy(actions, epsilon_key, action, behaviour.epsilon)


def _at_step(key_data: jax.Array, step: Any) -> jax.Array:
    return jax.vmap(jax.random.fold_in, (0, None))(jax.random.wrap_key_data(key_data), step)


def some_rows(chunk: Transitions, count: int, index: int) -> Transitions:
    """`count` random rows of each job, on the host."""
    rng = np.random.default_rng(key_for("sample", index))
    steps, lanes = (rng.integers(n, size=count, dtype=np.int32) for n in chunk.reward.shape[1:])
    return jax.device_get(_gather(chunk, steps, lanes))


@jax.jit
def _gather(chunk: Transitions, steps: jax.Array, lanes: jax.Array) -> Transitions:
    return chunk.at(np.s_[:, steps, lanes])


def joined(parts: Sequence[Any], axis: int = 0) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *parts)
