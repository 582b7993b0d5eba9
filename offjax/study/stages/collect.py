"""The collect stage: rows stream from the simulator through the features into blocks of moments."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.data.transitions import Transitions
from offjax.errors import InputError
from offjax.features import sums
from offjax.features.feature_map import FeatureMap
from offjax.features.reducer import RegressionRows, bootstrap_obs, regression_rows
from offjax.linear.moments import Moments
from offjax.policy import Policy
from offjax.store.packed import pack
from offjax.study.config import BLOCKS, JOBS_PER_SOURCE
from offjax.study.context import TaskContext
from offjax.study.plan import Source, key_for
from offjax.study.runtime.devices import batches, stacked
from offjax.study.runtime.progress import Advance, scaled
from offjax.study.stages.blocks import SourceBlocks, resampled
from offjax.study.stages.rollouts import Behaviour, Rollouts, joined, some_rows


class SeedParams(NamedTuple):
    target: Any
    features: Mapping[str, Any]  # by feature map


class CollectJob(NamedTuple):
    """One of a source's equal shares. Jobs are dealt to the blocks in turn."""

    seed: int
    source: Source
    number: int
    behaviour: Behaviour
    params: SeedParams


class Chunk(NamedTuple):
    rows: Transitions  # (step, lane)
    keep: Any
    key: Any


class _JobResult(NamedTuple):
    moments: dict[str, Moments]
    sample: Transitions
    reward_range: np.ndarray


def jobs_of(source: Source) -> int:
    return round(source.size * JOBS_PER_SOURCE)


class Collector:
    def __init__(
        self, context: TaskContext, rollouts: Rollouts, target: Policy, maps: Mapping[str, FeatureMap]
    ) -> None:
        self._context, self._rollouts, self._target, self._maps = context, rollouts, target, maps
        self._rows_per_job = context.config.rows // JOBS_PER_SOURCE
        steps = max(math.ceil(self._rows_per_job / rollouts.lanes), rollouts.episode_steps)
        self.chunks = math.ceil(steps / rollouts.chunk_steps)
        precision = context.config.precision
        self.float32 = precision == "float32" or (precision == "auto" and not context.devices.fast_float64)
        self.on_device = self.float32 or context.devices.accelerated
        self._summation = functools.cache(self._new_summation)
        self._features = {name: context.devices.jit(_precisely(one.apply)) for name, one in maps.items()}

    @property
    def job_bytes(self) -> int:
        """Three or four matrices of d x d float64, or their like, beside a seed's networks."""
        networks = 8 * sum(width**2 for width in self._context.task.train.hidden) * self._context.task.trained
        return networks + sum(
            (32 if self.float32 or not self.on_device else 24) * (one.size + 1) ** 2
            for one in self._maps.values()
        )

    @property
    def working_bytes(self) -> int:
        """The features of the jobs in flight: both sides, as float32, as float64 and weighted."""
        widths = sum(one.size + 2 * self._target.actions.n for one in self._maps.values())
        each = 40 * self._rollouts.chunk_steps * self._rollouts.lanes * widths + 2 * self.job_bytes
        return each * (sums.JOBS_IN_FLIGHT if self.on_device else 1)

    def jobs(self, seed: int, source: Source, behaviour: Behaviour, params: SeedParams) -> list[CollectJob]:
        def job(index: int) -> CollectJob:
            keys = self._rollouts.lane_keys(seed, "collect", source.name, index)
            own = behaviour._replace(keys=keys, cut_at=self._rollouts.episode_steps)
            return CollectJob(seed, source, index, own, params)

        return [job(index) for index in range(jobs_of(source))]

    def run(
        self, jobs: Sequence[CollectJob], size: int, advance: Advance
    ) -> Iterator[tuple[CollectJob, str, SourceBlocks]]:
        """Yields each source's blocks under each feature map, with its last job, as soon as that ends."""
        parts: list[_JobResult] = []
        for batch in batches(jobs, size):
            results = self._run_batch(batch, size, scaled(advance, len(batch) / len(jobs)))
            for job, result in zip(batch, results, strict=True):
                parts.append(result)
                if len(parts) == jobs_of(job.source):
                    yield from ((job, name, self._blocks(job, name, parts)) for name in job.params.features)
                    parts = []

    def _run_batch(self, jobs: Sequence[CollectJob], size: int, advance: Advance) -> list[_JobResult]:
        rollouts, summation = self._rollouts, self._summation(tuple(jobs[0].params.features))
        totals, samples, ranges = summation.begin([job.params for job in jobs], size), [], []
        # The smallest source has one job for each block.
        sampled = math.ceil(2 * self._context.task.sample / BLOCKS)
        stream = rollouts.stream([job.behaviour for job in jobs], size, self.chunks * rollouts.chunk_steps)
        for index, rows in enumerate(stream):
            keys = stacked(
                [key_for(job.seed, "next", job.source.name, job.number, index) for job in jobs], size
            )
            keep = np.broadcast_to(self._thinning(index), rows.reward.shape)
            totals = summation.add(totals, Chunk(rows, keep, keys))
            ranges.append(np.stack([pick(np.asarray(rows.reward), (1, 2)) for pick in (np.min, np.max)], 1))
            if index % math.ceil(self.chunks / sampled) == 0:
                samples.append(some_rows(rows, math.ceil(sampled / min(self.chunks, sampled)), index))
            advance(1 / self.chunks)
        sample, reward_range = joined(samples, 1), joined(ranges, 1)
        return [_JobResult(m, sample.at(j), reward_range[j]) for j, m in enumerate(summation.result(totals))]

    def _new_summation(self, names: tuple[str, ...]) -> sums.Summation:
        layouts = {
            name: sums.Layout(self._maps[name].size, getattr(self._maps[name], "action_blocks", 1))
            for name in names
        }
        devices = self._context.devices
        return sums.summation(
            _precisely(self._featurize), layouts, devices.accelerated, self.float32, devices.jit
        )

    def _featurize(self, params: SeedParams, chunk: Chunk) -> dict[str, RegressionRows]:
        rows, keep = jax.tree.map(
            lambda column: column.reshape(-1, *column.shape[2:]), (chunk.rows, chunk.keep)
        )
        draw_key, thin_key = jax.random.split(jax.random.wrap_key_data(chunk.key))
        target = self._target.with_params(params.target)
        choices = target.distribution(draw_key, bootstrap_obs(rows), draws=1).thinned(thin_key)
        return {
            name: regression_rows(
                functools.partial(self._maps[name].apply, own), rows, choices, keep.astype("float32")
            )
            for name, own in params.features.items()
        }

    def _thinning(self, chunk: int) -> np.ndarray:
        """Which rows of a chunk count, so that exactly a job's share do, spread evenly."""
        shape = self._rollouts.chunk_steps, self._rollouts.lanes
        edges = np.arange(chunk * math.prod(shape), (chunk + 1) * math.prod(shape) + 1)
        keep = np.diff(edges * self._rows_per_job // (self.chunks * math.prod(shape))) > 0
        # Otherwise the pattern could line up with the lanes, and skip some of them entirely.
        return np.random.default_rng(key_for("thinning", chunk)).permuted(keep.reshape(shape), axis=1)

    def _blocks(self, job: CollectJob, name: str, parts: Sequence[_JobResult]) -> SourceBlocks:
        blocks = jax.tree.map(
            lambda *leaves: np.stack([sum(leaves[block::BLOCKS]) for block in range(BLOCKS)]),
            *(part.moments[name] for part in parts),
        )
        if not blocks.count.all():
            raise InputError(f"the simulator gave NaN or infinity in nearly every row of {job.source.name}")
        dropped = round(len(parts) * self._rows_per_job - blocks.count.sum())
        rewards = joined([part.reward_range for part in parts])
        sample = resampled(joined([part.sample for part in parts]), self._context.task.sample)
        features = np.asarray(self._features[name](job.params.features[name], sample.obs, sample.action))
        return SourceBlocks(
            pack(blocks), np.asarray(dropped), np.array([rewards.min(), rewards.max()]), sample, features
        )


def _precisely(function: Any) -> Any:
    """At full float32 precision, so that data, next features and truth see one policy and one feature map."""
    return jax.default_matmul_precision("highest")(function)
