"""The collect stage: rows stream from the simulator through the features into blocks of moments."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.envs.lanes import Rows
from offjax.features.policy import Featurizer, Lens
from offjax.linear.moments import Moments
from offjax.store.files import Arrays
from offjax.study.bench import Bench
from offjax.study.config import BLOCKS
from offjax.study.plan import Source, key_for
from offjax.study.rollouts import CHUNK_STEPS, Driver, Rollouts
from offjax.study.runtime.devices import batches, stacked, unstacked
from offjax.study.runtime.progress import Advance, scaled
from offjax.study.sums import new_sums, sums_bytes


class Order(NamedTuple):
    """A source to collect for one seed."""

    seed: int
    source: Source
    driver: Driver
    lenses: Mapping[str, Lens]  # by feature map


def jobs_of(source: Source) -> int:
    """A job gives half a block of the target's size, so that every source runs for the same steps."""
    return round(2 * source.size) * BLOCKS


def steps_of(rollouts: Rollouts) -> int:
    """At least one time limit, or the data would hold only the beginnings of episodes."""
    needed = math.ceil(rollouts.bench.config.rows / (2 * BLOCKS) / rollouts.lanes)
    return CHUNK_STEPS * math.ceil(max(needed, rollouts.env.limit) / CHUNK_STEPS)


def collect(
    rollouts: Rollouts, orders: Sequence[Order], advance: Advance
) -> Iterator[tuple[Order, str, Arrays]]:
    """Yields each order's stored form for each feature map, as soon as its last job ends."""
    bench, features = rollouts.bench, rollouts.subject.features
    jobs = [(order, index) for order in orders for index in range(jobs_of(order.source))]
    every = sum(jobs_of(source) for source in bench.plan.sources if source.kind != "log")
    width = rollouts.width(every, sum(sums_bytes(one.size) for one in features.values()))
    parts: list[Any] = []
    for batch in batches(jobs, width):
        ran = _run(rollouts, batch, width, scaled(advance, len(batch) / len(jobs)))
        for (order, index), part in zip(batch, ran, strict=True):
            parts.append(part)
            if index + 1 == jobs_of(order.source):
                sums, sample = jax.tree.map(lambda *leaves: np.stack(leaves), *parts)
                sample = jax.tree.map(
                    lambda column: column.swapaxes(0, 1).reshape(-1, *column.shape[2:]), sample
                )
                for name, total in sums.items():
                    blocks = jax.tree.map(
                        lambda leaf: leaf.reshape(-1, BLOCKS, *leaf.shape[1:]).sum(0), total
                    )
                    dropped = round(order.source.size * bench.config.rows - blocks.count.sum())
                    featurizer = Featurizer(rollouts.subject.target, features[name])
                    kept = sample_of(bench, name, featurizer, order.lenses[name], sample)
                    yield order, name, stored_blocks(blocks, dropped) | kept
                parts = []


def _run(rollouts: Rollouts, jobs: Sequence[tuple[Order, int]], width: int, advance: Advance) -> list[Any]:
    bench, subject, steps = rollouts.bench, rollouts.subject, steps_of(rollouts)
    purposes = [(order.seed, "collect", order.source.name, index) for order, index in jobs]
    drivers = [order.driver._replace(key=key_for(*p)) for (order, _), p in zip(jobs, purposes, strict=True)]
    loaded, sums, lenses = rollouts.load(drivers, width), {}, {}
    for name in jobs[0][0].lenses:
        features = subject.features[name]
        sums[name] = new_sums(bench, name, Featurizer(subject.target, features).columns, width, features.size)
        lenses[name] = bench.devices.put(stacked([order.lenses[name] for order, _ in jobs], width))

    chunks, samples = steps // CHUNK_STEPS, []
    per_job = math.ceil(bench.task.sample / BLOCKS)
    for chunk, (_, rows) in enumerate(rollouts.stream(loaded, rollouts.start(loaded), steps)):
        keep = _thinning(chunk, chunks, rollouts.lanes, bench.config.rows // (2 * BLOCKS))
        keep, keys = stacked([(keep, key_for(*purpose, chunk)) for purpose in purposes], width)
        for name, total in sums.items():
            total.add(lenses[name]._replace(key=keys), rows, keep)
        if chunk % math.ceil(chunks / per_job) == 0:
            samples.append(rollouts.take(rows, math.ceil(2 * per_job / min(chunks, per_job)), chunk))
        advance(1 / chunks)
    sample = jax.tree.map(lambda *columns: np.concatenate(columns, 1), *samples)
    return unstacked(({name: total.result() for name, total in sums.items()}, sample), len(jobs))


def _thinning(chunk: int, chunks: int, lanes: int, wanted: int) -> np.ndarray:
    """Which rows of a chunk count, so that exactly `wanted` do, spread evenly over steps and lanes."""
    edges = np.arange(chunk * CHUNK_STEPS * lanes, (chunk + 1) * CHUNK_STEPS * lanes + 1)
    keep = (np.diff(edges * wanted // (chunks * CHUNK_STEPS * lanes)) > 0).reshape(CHUNK_STEPS, lanes)
    # Otherwise the pattern could line up with the lanes, and skip some of them entirely.
    return np.random.default_rng(key_for("thinning", chunk)).permuted(keep, axis=1)


def sample_of(bench: Bench, name: str, featurizer: Featurizer, lens: Lens, rows: Rows) -> Arrays:
    """A fixed number of these rows, with their features."""
    whole = np.flatnonzero(~rows.broken)
    picked = np.resize(np.random.default_rng(key_for("sample")).permutation(whole), bench.task.sample)
    rows = jax.tree.map(lambda column: column[picked], rows)
    pairs = bench.program(("pairs", name), lambda: jax.jit(featurizer.pairs))
    columns = {f"sample_{field}": column for field, column in rows._asdict().items()}
    return columns | {"sample": np.asarray(pairs(lens, rows.obs, rows.action))}


def stored_blocks(blocks: Moments, dropped: int = 0) -> Arrays:
    return vars(blocks) | {"dropped": np.asarray(dropped)}
