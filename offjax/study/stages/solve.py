"""The solve stage: stored moments to a table of cells. Only cells that the table lacks are solved."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.linear.intervals import interval_from, leave_one_out
from offjax.linear.moments import Moments
from offjax.store.files import Arrays, DamagedError, digest
from offjax.study.bench import Bench, Material, moments_stage
from offjax.study.config import BLOCKS
from offjax.study.plan import RANDOM_SEGMENTS, Dataset
from offjax.study.runtime.devices import batches, stacked, unstacked
from offjax.study.runtime.progress import Advance
from offjax.study.stages.cells import Mixture, solve_mixture

MOST_RIDGES_AT_ONCE = 16
MOST_SOURCES = 1 + len(RANDOM_SEGMENTS)  # in one dataset


class _Job(NamedTuple):
    dataset: Dataset
    gamma: float
    blocks: int
    ridges: list[float]


def mixture_bytes(size: int, ridges: int) -> int:
    return 8 * size**2 * (6 * BLOCKS + 8 * (2 * BLOCKS + 1) + 12 * min(ridges, MOST_RIDGES_AT_ONCE))


def solve(bench: Bench, material: Material, advance: Advance) -> Arrays:
    """The config's cells, with leading axes (dataset, gamma, size, ridge)."""
    config, shelf = bench.config, bench.shelf(material.seed)
    settings = config.rounds, config.every, config.intervals, config.subsets
    place = f"cells-{material.features}", digest(material.states_key, settings)
    tables = [stored] if (stored := shelf.load(*place)) else []
    known = set(tables[0]["cell"].tolist()) if tables else set()
    sizes = [size * BLOCKS // config.rows for size in config.target_sizes]
    wanted = [
        _Job(*mixture, list(config.ridges))
        for mixture in itertools.product(bench.plan.datasets, config.gamma, sizes)
    ]
    jobs = []
    for job in wanted:
        missing = [
            r for r, cell in zip(job.ridges, _cell_names(material, job), strict=True) if cell not in known
        ]
        parts = np.array_split(missing, math.ceil(len(missing) / MOST_RIDGES_AT_ONCE)) if missing else []
        jobs += [job._replace(ridges=part.tolist()) for part in parts]

    def joined() -> Arrays:
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

    saved, count = time.monotonic(), len(tables)
    try:
        for table in _Solver(bench, material).run(jobs) if jobs else ():
            tables.append(table)
            if time.monotonic() - saved > config.checkpoint_seconds:
                shelf.save(*place, joined())
                saved = time.monotonic()
            advance(1 / len(jobs))
    finally:
        if len(tables) > count:
            shelf.save(*place, joined())
    table = joined()
    row = {cell: index for index, cell in enumerate(table.pop("cell").tolist())}
    rows = np.reshape(
        [[row[cell] for cell in _cell_names(material, job)] for job in wanted],
        (-1, len(config.gamma), len(sizes), len(config.ridges)),
    )
    return {name: column[rows] for name, column in table.items()}


def _cell_names(material: Material, job: _Job) -> list[str]:
    data = digest([(material.sources[name], float(weight)) for name, weight in job.dataset.weights.items()])
    return [f"{data} {job.gamma!r} {job.blocks} {ridge!r}" for ridge in job.ridges]


class _Solver:
    def __init__(self, bench: Bench, material: Material) -> None:
        self.bench, self.material = bench, material
        self.devices = bench.devices.host() if bench.whitened else bench.devices
        self.folds = BLOCKS * bench.config.intervals
        self._load = functools.lru_cache(MOST_SOURCES + 1)(self._read)

    def run(self, jobs: list[_Job]) -> Iterator[Arrays]:
        config, devices = self.bench.config, self.devices
        settings: Any = {"rounds": config.rounds, "every": config.every, "folds": self.folds}
        kernel = functools.partial(solve_mixture, **settings, at_once=not devices.on_cpu)
        program = self.bench.program("solve", lambda: devices.spread(kernel))
        ridges = max(len(job.ridges) for job in jobs)
        mixtures = len(self.bench.plan.datasets) * len(config.gamma) * len(config.target_sizes)
        width = devices.width(mixtures, mixture_bytes(self.material.states.shape[1], ridges))
        for batch in batches(jobs, width):
            inputs = stacked([self._mixture(job, ridges) for job in batch], width)
            with jax.enable_x64(True), jax.default_device(devices.devices[0]):
                outputs = unstacked(program(devices.put(inputs)), len(batch))
            yield from map(self._table, batch, outputs)

    def _read(self, source: str) -> Arrays:
        place = moments_stage(source, self.material.features), self.material.sources[source]
        if (stored := self.bench.shelf(self.material.seed).load(*place)) is None:
            raise DamagedError(f"the moments of {source} are damaged")
        return stored

    def _mixture(self, job: _Job, ridges: int) -> Mixture:
        parts = [(weight, self._load(name)) for name, weight in job.dataset.weights.items()]
        fields = [field.name for field in dataclasses.fields(Moments)]
        blocks: Any = [sum(weight * stored[field] for weight, stored in parts) for field in fields]
        in_use = np.arange(BLOCKS) < job.blocks
        refits = leave_one_out(BLOCKS)[: 1 + self.folds] * in_use
        # The target is a dataset's first source, if it is there at all.
        on_policy: Any = [np.tensordot(in_use * (1.0 - job.dataset.alone), parts[0][1][f], 1) for f in fields]
        sample = np.concatenate([stored["sample"] for _, stored in parts], dtype=float)
        return Mixture(
            Moments(*blocks),
            np.concatenate([refits, np.eye(self.bench.config.subsets, BLOCKS)]),
            np.float64(job.gamma),
            np.resize(job.ridges, ridges),
            self.material.states.astype(float),
            self.material.truth[job.gamma],
            np.resize(sample, (MOST_SOURCES * self.bench.task.sample, sample.shape[1])),
            Moments(*on_policy),
        )

    def _table(self, job: _Job, outputs: Arrays) -> Arrays:
        table: Any = {name: column[: len(job.ridges)] for name, column in outputs.items()}
        replicates = np.moveaxis(table.pop("replicates"), -1, 0)[: job.blocks]
        with np.errstate(all="ignore"):
            bounds = interval_from(table["value"], replicates)[1:] if len(replicates) > 1 else None
        for index, name in enumerate(("value_low", "value_high", "standard_error")):
            table[name] = np.full_like(table["value"], np.nan) if bounds is None else bounds[index]
        dropped = sum(self._load(source)["dropped"] for source in job.dataset.weights)
        table["dropped"] = np.full(len(job.ridges), dropped)
        return table | {"cell": np.array(_cell_names(self.material, job))}
