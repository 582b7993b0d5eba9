"""The train stage: a batch of seeds, in short runs between which it can save or stop."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from offjax.agents.training import Training
from offjax.store.checkpoints import load_tree, save_tree
from offjax.store.files import DamagedError, digest
from offjax.store.folder import set_aside
from offjax.store.trained import Networks, networks_like
from offjax.study.bench import Bench
from offjax.study.plan import key_for
from offjax.study.rollouts import lane_bytes
from offjax.study.runtime.devices import batches, stacked, tree_bytes, unstacked
from offjax.study.runtime.progress import Advance, StoppedError, scaled
from offjax.study.subject import Subject

SECONDS_PER_RUN = 1.0


class Unfinished(NamedTuple):
    progress: Any
    snapshots: Any


class Trainer:
    def __init__(self, bench: Bench, subject: Subject) -> None:
        assert subject.env
        assert subject.learner
        self.bench, self.schedule = bench, bench.task.train
        self.name = f"train-{digest(subject.prints['env'], self.schedule)}"
        training, spread = Training(subject.env, self.schedule), bench.devices.spread

        def begin(key: jax.Array) -> Any:
            return training.begin(jax.random.wrap_key_data(key))

        def train(progress: Any, key: jax.Array, start: jax.Array, stop: jax.Array) -> Any:
            return training.advance(jax.random.wrap_key_data(key), progress, start, stop)

        self._networks, self._begin = training.networks, spread(begin)
        self._advance = spread(train, shared=2, donate=True)
        self._final = networks_like(subject.learner, subject.obs_size, len(self.schedule.snapshot_steps))
        self._unfinished = Unfinished(jax.eval_shape(begin, key_for()), self._final.snapshots)
        activations = 8 * self.schedule.batch * sum(self.schedule.hidden) * 4
        self.state_bytes, self.network_bytes = tree_bytes(self._unfinished), tree_bytes(self._final)
        self.seed_bytes = 2 * self.state_bytes + activations + self.schedule.lanes * lane_bytes(subject.env)
        self.width = bench.devices.width(len(bench.config.seeds), self.seed_bytes)

    def run(self, seeds: Sequence[int], advance: Advance) -> dict[int, Networks]:
        done = {seed: self._load(self._path(seed), self._final) for seed in seeds}
        resumed = [(*self._latest(seed), seed) for seed in seeds if done[seed] is None]
        for step, group in itertools.groupby(sorted(resumed, key=lambda r: r[0]), key=lambda r: r[0]):
            for batch in batches(list(group), self.width):
                _, states, own = zip(*batch, strict=True)
                share = len(own) / len(seeds) / self.schedule.steps
                done |= self._train(own, step, states, scaled(advance, share))
        for seed in seeds:
            self._discard(seed, keep=[])
        return done

    def _train(
        self, seeds: Sequence[int], step: int, states: Sequence[Any], advance: Advance
    ) -> dict[int, Networks]:
        put, marks = self.bench.devices.put, self.schedule.snapshot_steps
        keys = put(stacked([key_for(seed, "train") for seed in seeds], self.width))
        if step:
            progress, snapshots = stacked(states, self.width)
            progress = put(progress)
        else:
            progress = self._begin(keys)
            snapshots = jax.tree.map(
                lambda s: np.zeros((self.width, *s.shape), s.dtype), self._final.snapshots
            )
        advance(step)
        length, saved = 1, time.monotonic()
        while step < self.schedule.steps:
            began, stop = time.monotonic(), min(step + length, min(mark for mark in marks if mark > step))
            progress = jax.block_until_ready(self._advance(progress, keys, np.int32(step), np.int32(stop)))
            length = max(
                1, min(int((stop - step) * SECONDS_PER_RUN / (time.monotonic() - began)), 8 * length)
            )
            if stop in marks:
                actor = self._networks(progress)[0]
                for kept, leaf in zip(jax.tree.leaves(snapshots), jax.tree.leaves(actor), strict=True):
                    kept[:, marks.index(stop)] = leaf
            with contextlib.suppress(StoppedError):
                advance(stop - step)
            step, stopping = stop, self.bench.progress.stop.is_set()
            due = stopping or time.monotonic() - saved >= self.bench.config.checkpoint_seconds
            if due and step < self.schedule.steps:
                for seed, state in zip(
                    seeds, unstacked(Unfinished(progress, snapshots), len(seeds)), strict=True
                ):
                    save_tree(self._path(seed, step), state)
                    # The one before stays, in case this one is ever found damaged.
                    self._discard(seed, keep=self._saved_steps(seed)[:2])
                saved = time.monotonic()
                if stopping:
                    raise StoppedError
        final = unstacked(Networks(snapshots, self._networks(progress)[1]), len(seeds))
        for seed, networks in zip(seeds, final, strict=True):
            save_tree(self._path(seed), networks)
        return dict(zip(seeds, final, strict=True))

    def _path(self, seed: int, step: int | None = None) -> epath.Path:
        return self.bench.shelf(seed).path / (self.name if step is None else f"{self.name}-step-{step}")

    def _saved_steps(self, seed: int) -> list[int]:
        ends = (path.name.partition("-step-")[2] for path in self._partial_paths(seed))
        return sorted((int(end) for end in ends if end.isdigit()), reverse=True)

    def _partial_paths(self, seed: int) -> list[epath.Path]:
        return list(self.bench.shelf(seed).path.glob(f"{self.name}?*"))

    def _latest(self, seed: int) -> tuple[int, Unfinished | None]:
        for step in self._saved_steps(seed):
            if (state := self._load(self._path(seed, step), self._unfinished)) is not None:
                return step, state
        return 0, None

    def _discard(self, seed: int, keep: list[int]) -> None:
        kept = {self._path(seed, step).name for step in keep}
        for path in self._partial_paths(seed):
            if path.name not in kept:
                path.rmtree()

    @staticmethod
    def _load(path: epath.Path, like: Any) -> Any:
        try:
            return load_tree(path, like) if path.exists() else None
        except DamagedError as error:
            set_aside(path, error)
            return None
