"""The training loop of both learners: pure functions of a key, for callers to vmap over seeds."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from offjax.agents import replay
from offjax.agents.dqn import DQN
from offjax.agents.learner import Learner
from offjax.agents.networks import Network, Scaler, identity_scaler
from offjax.agents.schedule import Schedule
from offjax.agents.td3 import TD3
from offjax.envs.contract import Env
from offjax.envs.lanes import Lanes, Rows, start_lanes, step_lanes
from offjax.spaces import Actions, Discrete


def make_learner(actions: Actions, schedule: Schedule) -> Learner:
    return DQN(actions, schedule) if isinstance(actions, Discrete) else TD3(actions, schedule)


class Progress(NamedTuple):
    learner: Any
    scaler: Scaler
    lanes: Lanes
    replay: Rows
    episodes: jax.Array  # finished, per lane


@dataclasses.dataclass(frozen=True)
class Training:
    """Each step's randomness comes from the key and the step's number, so a run may pause anywhere."""

    env: Env
    schedule: Schedule

    @property
    def learner(self) -> Learner:
        return make_learner(self.env.actions, self.schedule)

    def run(self, key: jax.Array) -> tuple[Network, Network]:
        """The final actor and critic."""
        return self.networks(self.advance(key, self.begin(key), 0, self.schedule.steps))

    def begin(self, key: jax.Array) -> Progress:
        schedule = self.schedule
        lanes_key, learner_key = jax.random.split(jax.random.fold_in(key, 0))
        lanes = start_lanes(self.env, lanes_key, schedule.lanes)
        flag = jnp.zeros(schedule.lanes, bool)
        action = jax.eval_shape(lambda: self.env.actions.sample(key, schedule.lanes))
        like = Rows(lanes.obs, action, flag.astype(jnp.float32), lanes.obs, flag, flag, flag)
        capacity = max(min(schedule.buffer // schedule.lanes, schedule.steps), schedule.lookahead)
        return Progress(
            self.learner.init(learner_key, lanes.obs[:1]),
            identity_scaler(lanes.obs.shape[1]),
            lanes,
            replay.empty_replay(like, capacity),
            jnp.float32(0),
        )

    def advance(self, key: jax.Array, progress: Progress, start: Any, stop: Any) -> Progress:
        """Take steps `start` to `stop`. Under vmap keep these unbatched, so that branches stay branches."""

        def one_step(step: jax.Array, progress: Progress) -> Progress:
            act_key, learn_key = jax.random.split(jax.random.fold_in(key, step + 1))
            progress = self._act(act_key, progress, step)
            ready = step + 1 >= max(self.schedule.warmup, self.schedule.lookahead)
            learner = jax.lax.cond(
                ready, lambda: self._learn(learn_key, progress, step), lambda: progress.learner
            )
            return progress._replace(learner=learner)

        return jax.lax.fori_loop(start, stop, one_step, progress)

    def networks(self, progress: Progress) -> tuple[Network, Network]:
        actor, critic = self.learner.weights(progress.learner)
        return Network(actor, progress.scaler), Network(critic, progress.scaler)

    def _act(self, key: jax.Array, progress: Progress, step: jax.Array) -> Progress:
        action_key, step_key = jax.random.split(key)
        lanes, (actor, _) = progress.lanes, self.networks(progress)
        action = jax.lax.cond(
            step < self.schedule.warmup,
            lambda: self.env.actions.sample(action_key, self.schedule.lanes),
            lambda: self.learner.explore(actor, action_key, lanes.obs, progress.episodes),
        )
        lanes, rows = step_lanes(self.env, step_key, lanes, action, self.env.limit)
        scaler = progress.scaler.updated(rows.obs, step) if self.schedule.normalize else progress.scaler
        memory = replay.remember(progress.replay, rows, step)
        return Progress(progress.learner, scaler, lanes, memory, progress.episodes + rows.ended.mean())

    def _learn(self, key: jax.Array, progress: Progress, step: jax.Array) -> Any:
        schedule, updates = self.schedule, self.schedule.updates
        keys = jax.random.split(key, updates + 1)
        # One draw serves all of this step's updates.
        size = updates * schedule.batch
        rows = replay.sample(progress.replay, keys[0], step + 1, size, schedule.lookahead, schedule.discount)
        rows = rows._replace(obs=progress.scaler(rows.obs), next_obs=progress.scaler(rows.next_obs))
        batches = jax.tree.map(lambda column: column.reshape(updates, -1, *column.shape[1:]), rows)
        rate = schedule.learning_rate * (1 - schedule.anneal * step / schedule.steps)

        def update(learner: Any, inputs: tuple[jax.Array, replay.Batch, jax.Array]) -> tuple[Any, None]:
            update_key, batch, index = inputs
            return self.learner.update(learner, update_key, batch, rate, index), None

        return jax.lax.scan(
            update, progress.learner, (keys[1:], batches, step * updates + jnp.arange(updates))
        )[0]
