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
from offjax.data.transitions import Transitions
from offjax.envs.lanes import Lanes, Simulator
from offjax.spaces import Box, Discrete


def make_learner(actions: Discrete | Box, schedule: Schedule) -> Learner:
    return DQN(actions, schedule) if isinstance(actions, Discrete) else TD3(actions, schedule)


class LoopState(NamedTuple):
    learner: Any
    scaler: Scaler
    lanes: Lanes
    replay: Transitions
    episodes: jax.Array  # finished, per lane


@dataclasses.dataclass(frozen=True)
class Training:
    """Each step's randomness comes from the key and the step's number, so a run may pause anywhere."""

    simulator: Simulator
    schedule: Schedule

    @property
    def learner(self) -> Learner:
        return make_learner(self.simulator.actions, self.schedule)

    def run(self, key: jax.Array) -> tuple[Network, Network]:
        """The final actor and critic."""
        return self.networks(self.advance(key, self.begin(key), 0, self.schedule.steps))

    def begin(self, key: jax.Array) -> LoopState:
        schedule = self.schedule
        lanes_key, learner_key = jax.random.split(jax.random.fold_in(key, 0))
        lanes = self.simulator.start(jax.random.split(lanes_key, schedule.lanes))
        flag = jnp.zeros(schedule.lanes, bool)
        action = jax.eval_shape(lambda: self.simulator.actions.sample(key, schedule.lanes))
        like = Transitions(lanes.obs, action, flag.astype(jnp.float32), lanes.obs, flag, flag, flag)
        capacity = max(min(schedule.buffer // schedule.lanes, schedule.steps), schedule.lookahead)
        return LoopState(
            self.learner.init(learner_key, lanes.obs[:1]),
            identity_scaler(lanes.obs.shape[1]),
            lanes,
            replay.empty_replay(like, capacity),
            jnp.float32(0),
        )

    # TF32 on a GPU, and three passes on a TPU, whose default of bfloat16 is too coarse for values.
    @jax.default_matmul_precision("high")
    def advance(self, key: jax.Array, loop: LoopState, start: Any, stop: Any) -> LoopState:
        """Take steps `start` to `stop`. Under vmap keep these unbatched, so that branches stay branches."""

        def one_step(step: jax.Array, loop: LoopState) -> LoopState:
            act_key, learn_key = jax.random.split(jax.random.fold_in(key, step + 1))
            loop = self._act(act_key, loop, step)
            ready = step + 1 >= max(self.schedule.warmup, self.schedule.lookahead)
            learner = jax.lax.cond(ready, lambda: self._learn(learn_key, loop, step), lambda: loop.learner)
            return loop._replace(learner=learner)

        return jax.lax.fori_loop(start, stop, one_step, loop)

    def networks(self, loop: LoopState) -> tuple[Network, Network]:
        actor, critic = self.learner.weights(loop.learner)
        return Network(actor, loop.scaler), Network(critic, loop.scaler)

    def _act(self, key: jax.Array, loop: LoopState, step: jax.Array) -> LoopState:
        action_key, step_key = jax.random.split(key)
        lanes, (actor, _) = loop.lanes, self.networks(loop)
        action = jax.lax.cond(
            step < self.schedule.warmup,
            lambda: self.simulator.actions.sample(action_key, self.schedule.lanes),
            lambda: self.learner.explore(actor, action_key, lanes.obs, loop.episodes),
        )
        keys = jax.random.split(step_key, self.schedule.lanes)
        lanes, rows = self.simulator.step(keys, lanes, action, self.simulator.limit)
        scaler = loop.scaler.updated(rows.obs, step) if self.schedule.normalize else loop.scaler
        memory = replay.remember(loop.replay, rows, step)
        return LoopState(loop.learner, scaler, lanes, memory, loop.episodes + rows.ended.mean())

    def _learn(self, key: jax.Array, loop: LoopState, step: jax.Array) -> Any:
        schedule, updates = self.schedule, self.schedule.updates
        keys = jax.random.split(key, updates + 1)
        # One draw serves all of this step's updates.
        size = updates * schedule.batch
        rows = replay.sample(loop.replay, keys[0], step + 1, size, schedule.lookahead, schedule.discount)
        rows = rows._replace(obs=loop.scaler(rows.obs), next_obs=loop.scaler(rows.next_obs))
        rows = rows._replace(reward=schedule.reward_scale * rows.reward)
        batches = jax.tree.map(lambda column: column.reshape(updates, -1, *column.shape[1:]), rows)
        rate = schedule.learning_rate * (1 - schedule.anneal * step / schedule.steps)

        def update(learner: Any, inputs: tuple[jax.Array, replay.Batch, jax.Array]) -> tuple[Any, None]:
            update_key, batch, index = inputs
            return self.learner.update(learner, update_key, batch, rate, index), None

        return jax.lax.scan(update, loop.learner, (keys[1:], batches, step * updates + jnp.arange(updates)))[
            0
        ]
