"""A user's log as a source of a sweep."""

import math
from typing import Any

import jax
import numpy as np

from offjax.envs.lanes import Rows
from offjax.features.policy import Featurizer, Lens
from offjax.store.files import Arrays
from offjax.study.bench import Bench
from offjax.study.config import BLOCKS
from offjax.study.plan import Source, key_for
from offjax.study.stages.collect import sample_of, stored_blocks
from offjax.study.subject import Subject, log_actions
from offjax.study.sums import new_sums

CHUNK_ROWS = 1024
MAX_STATES = 10_000


def blocks(bench: Bench, subject: Subject, source: Source, name: str, lens: Lens) -> Arrays:
    """Episodes are dealt to the blocks in turn. A log of too few episodes is cut into stretches instead."""
    log, featurizer = subject.logs[source.name], Featurizer(subject.target, subject.features[name])
    never = np.zeros(len(log.reward), bool)
    rows: Any = (
        log.obs,
        log_actions(log, subject.actions),
        log.reward,
        log.next_obs,
        log.terminated,
        never,
        never,
    )
    stretch = np.arange(len(never)) * BLOCKS // len(never)
    block = log.episode % BLOCKS if log.episode[-1] + 1 >= BLOCKS else stretch
    members = [np.flatnonzero(block == j) for j in range(BLOCKS)]
    width = len(bench.devices.devices) * math.ceil(BLOCKS / len(bench.devices.devices))
    chunks = math.ceil(max(map(len, members)) / CHUNK_ROWS)
    index = np.full((width, chunks * CHUNK_ROWS), -1)
    for j, own in enumerate(members):
        index[j, : len(own)] = own

    def gather(picked: np.ndarray) -> Rows:
        taken = Rows(*(column[picked] for column in rows))
        return taken._replace(
            **{f: getattr(taken, f).astype(np.float32) for f in ("obs", "reward", "next_obs")}
        )

    sums = new_sums(bench, name, featurizer.columns, width, featurizer.features.size)
    lenses = bench.devices.put(jax.tree.map(lambda leaf: np.stack([leaf] * width), lens))
    for chunk, picked in enumerate(np.split(index, chunks, 1)):
        keys = np.stack([key_for(*lens.key.tolist(), source.name, j, chunk) for j in range(width)])
        sums.add(lenses._replace(key=keys), gather(picked), picked >= 0)
        bench.progress.check()
    sample = sample_of(bench, name, featurizer, lens, gather(_spaced(len(never), bench.task.sample)))
    return stored_blocks(jax.tree.map(lambda leaf: leaf[:BLOCKS], sums.result())) | sample


def start_states(subject: Subject) -> np.ndarray:
    """The first observations of all the logs' episodes, so that every log is asked the same question."""
    starts = np.concatenate([log.start_obs for log in subject.logs.values()])
    return starts[_spaced(len(starts), MAX_STATES)].astype(np.float32)


def sample_pairs(subject: Subject) -> Arrays:
    """Rows of the first log, which set the bandwidth of Fourier features."""
    log = next(iter(subject.logs.values()))
    picked = _spaced(len(log.obs), MAX_STATES)
    return {"obs": log.obs[picked].astype(np.float32), "action": log_actions(log, subject.actions)[picked]}


def _spaced(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(key_for("log")).choice(count, min(count, most), replace=False))
