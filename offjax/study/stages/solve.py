"""The solve stage: stored moments to a table of cells. Only cells that the table lacks are solved."""

import functools
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.linear.intervals import interval_from, leave_one_out
from offjax.linear.moments import Moments
from offjax.store.cache import Stage
from offjax.store.files import Arrays, digest
from offjax.store.packed import unpack
from offjax.study.config import BLOCKS
from offjax.study.context import SolveInputs, TaskContext
from offjax.study.cost import Cost
from offjax.study.plan import RANDOM_SEGMENTS, Dataset
from offjax.study.runtime.devices import Devices, batches, stacked, unstacked
from offjax.study.runtime.progress import Advance
from offjax.study.stages.blocks import SourceBlocks, blocks_bytes
from offjax.study.stages.cells import Mixture, solve_mixture

MAX_RIDGES_AT_ONCE = 16
MAX_SOURCES = 1 + len(RANDOM_SEGMENTS)  # in one dataset
# A fit of a policy that does as well as possible may overshoot a little.
RANGE_SLACK = 0.02

SOLVE = Stage("cells", 1, dict)


class _Job(NamedTuple):
    dataset: Dataset
    gamma: float
    blocks: int
    ridges: list[float]


def solving_cost(context: TaskContext, sizes: Sequence[int], seeds: int) -> Cost:
    config, each = context.config, _mixture_bytes(max(sizes), len(context.config.ridges))
    refits, mixtures = 1 + BLOCKS * config.intervals + config.subsets, _mixture_count(context)
    per_cube = 30 * refits + len(config.ridges) * (refits + 200)
    flops = sum(
        per_cube * size**3 + 8 * refits * len(config.ridges) * config.rounds * size**2 for size in sizes
    )
    loaded = (MAX_SOURCES + 2) * 24 * BLOCKS * max(sizes) ** 2
    return Cost(
        float64_flops=seeds * mixtures * flops,
        disk=seeds
        * len(context.plan.sources)
        * sum(blocks_bytes(size, context.task.sample) for size in sizes),
        least_memory=loaded + each,
        memory=loaded + each * _solving_devices(context).batch_size(mixtures, each),
    )


def _mixture_count(context: TaskContext) -> int:
    return len(context.plan.datasets) * len(context.config.gamma) * len(context.config.target_sizes)


def _mixture_bytes(size: int, ridges: int) -> int:
    return 8 * size**2 * (6 * BLOCKS + 8 * (2 * BLOCKS + 1) + 12 * min(ridges, MAX_RIDGES_AT_ONCE))


def _solving_devices(context: TaskContext) -> Devices:
    devices = context.devices
    return devices if devices.fast_float64 else Devices((devices.host,), devices.host)


def solve(context: TaskContext, inputs: SolveInputs, advance: Advance) -> Arrays:
    """The config's cells, with leading axes (dataset, gamma, size, ridge)."""
    config = context.config
    key = SOLVE.key(inputs.states_key, config.rounds, config.every, config.intervals, config.subsets)
    entry = context.cache(inputs.seed).entry(SOLVE, key, inputs.features)
    tables = [stored] if (stored := entry.load()) else []
    known = set(tables[0]["cell"].tolist()) if tables else set()
    sizes = [size * BLOCKS // config.rows for size in config.target_sizes]
    wanted = [
        _Job(*mixture, list(config.ridges))
        for mixture in itertools.product(context.plan.datasets, config.gamma, sizes)
    ]
    jobs = []
    for job in wanted:
        missing = [
            r for r, cell in zip(job.ridges, _cell_names(inputs, job), strict=True) if cell not in known
        ]
        parts = np.array_split(missing, math.ceil(len(missing) / MAX_RIDGES_AT_ONCE)) if missing else []
        jobs += [job._replace(ridges=part.tolist()) for part in parts]

    def joined() -> Arrays:
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    saved, count = time.monotonic(), len(tables)
    try:
        for table in _Solver(context, inputs).run(jobs):
            tables.append(table)
            if time.monotonic() - saved > config.checkpoint_seconds:
                entry.save(joined())
                saved = time.monotonic()
            advance(1 / len(jobs))
    finally:
        if len(tables) > count:
            entry.save(joined())
    table = joined()
    row = {cell: index for index, cell in enumerate(table.pop("cell").tolist())}
    rows = np.reshape(
        [[row[cell] for cell in _cell_names(inputs, job)] for job in wanted],
        (-1, len(config.gamma), len(sizes), len(config.ridges)),
    )
    return {name: column[rows] for name, column in table.items()}


def _cell_names(inputs: SolveInputs, job: _Job) -> list[str]:
    data = digest(
        [(inputs.sources[name].path.name, float(weight)) for name, weight in job.dataset.weights.items()]
    )
    return [f"{data} {job.gamma!r} {job.blocks} {ridge!r}" for ridge in job.ridges]


@functools.cache
def _program(devices: Devices, rounds: int, every: int, folds: int) -> Any:
    """Shared by all tasks, since many have features of one size."""
    return devices.jit_vmap(functools.partial(solve_mixture, rounds=rounds, every=every, folds=folds))


class _Solver:
    def __init__(self, context: TaskContext, inputs: SolveInputs) -> None:
        self._context, self._config, self._inputs = context, context.config, inputs
        # Data with no rows of the target has its ridge chosen on held-out blocks.
        needs_folds = self._config.intervals or any(dataset.alone for dataset in context.plan.datasets)
        self._folds = BLOCKS if needs_folds else 0
        self._loaded: dict[str, tuple[SourceBlocks, Moments]] = {}

    def run(self, jobs: list[_Job]) -> Iterator[Arrays]:
        config, devices = self._config, _solving_devices(self._context)
        program = _program(devices, config.rounds, config.every, self._folds)
        ridges = max((len(job.ridges) for job in jobs), default=1)
        size = devices.batch_size(
            _mixture_count(self._context), _mixture_bytes(self._inputs.states.shape[1], ridges)
        )
        for batch in batches(jobs, size):
            mixtures, sources = zip(*(self._mixture(job, ridges) for job in batch), strict=True)
            with jax.enable_x64(True), self._context.devices.float64_device():
                outputs = unstacked(program(stacked(mixtures, size)), len(batch))
            yield from map(self._table, batch, sources, outputs)

    def _load(self, source: str) -> tuple[SourceBlocks, Moments]:
        if source not in self._loaded:
            entry = self._inputs.sources[source]
            if (stored := entry.load()) is None:
                raise OSError(f"{entry.path} no longer reads as it was written; run the same command again")
            self._loaded[source] = stored._replace(blocks=None), unpack(stored.blocks)  # type: ignore[arg-type]
        return self._loaded[source]

    def _mixture(self, job: _Job, ridges: int) -> tuple[Mixture, Sequence[SourceBlocks]]:
        # Neighbouring datasets share sources, so those of the last one are kept.
        self._loaded = {name: self._load(name) for name in job.dataset.weights}
        (sources, parts), weights = zip(*self._loaded.values(), strict=True), job.dataset.weights.values()

        def mixed(*leaves: np.ndarray) -> np.ndarray:
            terms = (
                leaf if weight == 1 else weight * leaf for weight, leaf in zip(weights, leaves, strict=True)
            )
            return functools.reduce(np.add, terms)

        in_use = np.arange(BLOCKS) < job.blocks
        refits = leave_one_out(BLOCKS)[: 1 + self._folds] * in_use
        # The target is a dataset's first source, if it is there at all.
        on_policy = jax.tree.map(
            lambda leaf: np.tensordot(in_use * (1.0 - job.dataset.alone), leaf, 1), parts[0]
        )
        sample = np.concatenate([source.sample_features for source in sources], dtype=float)
        mixture = Mixture(
            jax.tree.map(mixed, *parts),
            np.concatenate([refits, np.eye(self._config.subsets, BLOCKS)]),
            np.float64(job.gamma),
            np.resize(job.ridges, ridges),
            self._inputs.states.astype(float),
            self._inputs.truth[job.gamma],
            np.resize(sample, (MAX_SOURCES * self._context.task.sample, sample.shape[1])),
            on_policy,
        )
        return mixture, sources

    def _table(self, job: _Job, sources: Sequence[SourceBlocks], outputs: Arrays) -> Arrays:
        table: Any = {name: column[: len(job.ridges)] for name, column in outputs.items()}
        replicates = np.moveaxis(table.pop("replicates"), -1, 0)[: job.blocks]
        with np.errstate(all="ignore"):
            wanted = self._config.intervals and len(replicates) > 1
            bounds = interval_from(table["value"], replicates)[1:] if wanted else None
        for index, name in enumerate(("value_low", "value_high", "standard_error")):
            table[name] = np.full_like(table["value"], np.nan) if bounds is None else bounds[index]
        low, high = _value_range(np.concatenate([source.reward_range for source in sources]), job.gamma)
        table["out_of_range"] = (table["value"] < low) | (table["value"] > high)
        table["dropped"] = np.full(len(job.ridges), sum(source.dropped for source in sources))
        return table | {"cell": np.array(_cell_names(self._inputs, job))}


def _value_range(rewards: np.ndarray, gamma: float) -> tuple[float, float]:
    """What paths of any length can earn from such rewards."""
    steps = math.inf if gamma == 1 else 1 / (1 - gamma)
    low, high = float(rewards.min()), float(rewards.max())
    low, high = low * steps if low < 0 else 0.0, high * steps if high > 0 else 0.0
    slack = RANGE_SLACK * max(-low, high) + 1e-9
    return low - slack, high + slack
