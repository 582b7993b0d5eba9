"""The train stage: a batch of seeds, in short runs between which it can save or stop."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from offjax.agents.schedule import Schedule
from offjax.agents.training import LoopState, Training
from offjax.spaces import Actions, Discrete
from offjax.store.cache import Stage, set_aside
from offjax.store.checkpoints import load_tree, save_tree
from offjax.store.files import DamagedError
from offjax.store.trained import Networks, networks_like
from offjax.study import cost
from offjax.study.context import TaskContext
from offjax.study.cost import Cost
from offjax.study.plan import key_for
from offjax.study.resolve import ResolvedTask
from offjax.study.runtime.devices import batches, stacked, tree_bytes, unstacked
from offjax.study.runtime.progress import Advance, StoppedError, scaled
from offjax.study.stages.rollouts import lane_bytes

SECONDS_PER_RUN = 1.0

TRAIN = Stage("train", 1, Networks)


class Unfinished(NamedTuple):
    loop: LoopState
    snapshots: Any


def update_flops(schedule: Schedule, actions: Actions, obs_size: int) -> float:
    weights = sum(a * b for a, b in itertools.pairwise((obs_size, *schedule.hidden, actions.n)))
    # A gradient counts as three passes. TD3 has three targets, two critics, and now and then the actor.
    passes = 4 if isinstance(actions, Discrete) else 9 + 5 / schedule.policy_delay
    return 2 * weights * passes * schedule.batch


class Trainer:
    def __init__(self, context: TaskContext, task: ResolvedTask) -> None:
        assert task.data.simulator
        self._context, self._schedule, self._obs_size = context, context.task.train, task.data.obs_size
        self.name = f"{TRAIN.name}-{TRAIN.key(task.fingerprints.env, self._schedule)}"
        self._training = training = Training(task.data.simulator, self._schedule)

        def begin(key: jax.Array) -> LoopState:
            return training.begin(jax.random.wrap_key_data(key))

        def train(loop: LoopState, key: jax.Array, start: jax.Array, stop: jax.Array) -> LoopState:
            return training.advance(jax.random.wrap_key_data(key), loop, start, stop)

        self._begin = context.devices.jit_vmap(begin)
        self._advance = context.devices.jit_vmap(train, shared=2, donate=True)
        self._final = networks_like(training.learner, task.data.obs_size, len(self._schedule.snapshot_steps))
        self._unfinished = Unfinished(jax.eval_shape(begin, key_for()), self._final.snapshots)
        activations = 8 * 4 * self._schedule.batch * sum(self._schedule.hidden)
        lanes = self._schedule.lanes * lane_bytes(task.data.simulator)
        self._seed_bytes = 2 * tree_bytes(self._unfinished) + activations + lanes

    def cost(self, seeds: int) -> Cost:
        schedule, env = self._schedule, self._context.task.env
        size = self._context.devices.batch_size(seeds, self._seed_bytes)
        steps = schedule.steps * -(-seeds // size)
        flops = schedule.updates * update_flops(schedule, self._training.simulator.actions, self._obs_size)
        return cost.simulating(env, steps, steps * size * schedule.lanes) + Cost(
            physics_programs=int(cost.physics_weight(env) >= 1),
            training_flops=flops * steps * size,
            disk=seeds * tree_bytes(self._final),
            passing_disk=2 * seeds * tree_bytes(self._unfinished),
            least_memory=self._seed_bytes,
            memory=size * self._seed_bytes,
        )

    def run(self, seeds: Sequence[int], advance: Advance) -> dict[int, Networks]:
        size = self._context.devices.batch_size(len(seeds), self._seed_bytes)
        done = {seed: _load(self._path(seed), self._final) for seed in seeds}
        resumed = {seed: self._latest(seed) for seed in seeds if done[seed] is None}
        for step, group in itertools.groupby(
            sorted(resumed, key=lambda s: resumed[s][0]), lambda s: resumed[s][0]
        ):
            for batch in batches(list(group), size):
                states, share = (
                    [resumed[seed][1] for seed in batch],
                    len(batch) / len(seeds) / self._schedule.steps,
                )
                done |= self._train(batch, size, step, states, scaled(advance, share))
        for seed in seeds:
            self._discard(seed, keep=[])
        return done

    def _train(
        self, seeds: Sequence[int], size: int, step: int, states: Sequence[Any], advance: Advance
    ) -> dict[int, Networks]:
        marks, keys = self._schedule.snapshot_steps, stacked([key_for(seed, "train") for seed in seeds], size)
        if step:
            loop, snapshots = stacked(states, size)
            loop = jax.device_put(loop)
        else:
            loop = self._begin(keys)
            snapshots = jax.tree.map(lambda s: np.zeros((size, *s.shape), s.dtype), self._final.snapshots)
        advance(step)
        length, saved = 1, time.monotonic()
        while step < self._schedule.steps:
            began, stop = time.monotonic(), min(step + length, min(mark for mark in marks if mark > step))
            loop = jax.block_until_ready(self._advance(loop, keys, np.int32(step), np.int32(stop)))
            length = max(
                1, min(int((stop - step) * SECONDS_PER_RUN / (time.monotonic() - began)), 8 * length)
            )
            if stop in marks:
                actor, _ = self._training.networks(loop)
                for kept, leaf in zip(jax.tree.leaves(snapshots), jax.tree.leaves(actor), strict=True):
                    kept[:, marks.index(stop)] = leaf
            with contextlib.suppress(StoppedError):
                advance(stop - step)
            step, stopping = stop, self._context.progress.stop.is_set()
            due = stopping or time.monotonic() - saved >= self._context.config.checkpoint_seconds
            if due and step < self._schedule.steps:
                for seed, state in zip(
                    seeds, unstacked(Unfinished(loop, snapshots), len(seeds)), strict=True
                ):
                    save_tree(self._path(seed, step), state)
                    # The one before stays, in case this one is ever found damaged.
                    self._discard(seed, keep=self._saved_steps(seed)[:2])
                saved = time.monotonic()
                if stopping:
                    raise StoppedError
        _, critic = self._training.networks(loop)
        final = dict(zip(seeds, unstacked(Networks(snapshots, critic), len(seeds)), strict=True))
        for seed, networks in final.items():
            save_tree(self._path(seed), networks)
        return final

    def _path(self, seed: int, step: int | None = None) -> epath.Path:
        return self._context.cache(seed).path / (self.name if step is None else f"{self.name}-step-{step}")

    def _saved_steps(self, seed: int) -> list[int]:
        ends = (path.name.partition("-step-")[2] for path in self._partial_paths(seed))
        return sorted((int(end) for end in ends if end.isdigit()), reverse=True)

    def _partial_paths(self, seed: int) -> list[epath.Path]:
        return list(self._context.cache(seed).path.glob(f"{self.name}?*"))

    def _latest(self, seed: int) -> tuple[int, Unfinished | None]:
        for step in self._saved_steps(seed):
            if (state := _load(self._path(seed, step), self._unfinished)) is not None:
                return step, state
        return 0, None

    def _discard(self, seed: int, keep: list[int]) -> None:
        kept = {self._path(seed, step).name for step in keep}
        for path in self._partial_paths(seed):
            if path.name not in kept:
                path.rmtree()


def _load(path: epath.Path, like: Any) -> Any:
    try:
        return load_tree(path, like) if path.exists() else None
    except DamagedError as error:
        set_aside(path, error)
        return None
