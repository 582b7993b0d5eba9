"""A seed's feature maps, fitted, and the stored blocks that go with them."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from offjax.features.feature_map import Features, FitInputs
from offjax.features.reducer import logged_transitions, next_choices
from offjax.policy import Policy
from offjax.store.cache import Entry, Stage
from offjax.store.files import digest
from offjax.store.trained import write_index
from offjax.study.context import TaskContext
from offjax.study.plan import key_for
from offjax.study.resolve import ResolvedTask
from offjax.study.runtime.progress import Advance, scaled
from offjax.study.stages.blocks import SourceBlocks
from offjax.study.stages.logged import episode_blocks, reduce_rows

FOURIER = Stage("fourier", 1, dict)


class FittedMap(NamedTuple):
    params: Any
    features: Features
    key: str


def fit_maps(
    context: TaskContext, task: ResolvedTask, seed: int, inputs: FitInputs, networks: str | None = None
) -> dict[str, FittedMap]:
    """It also records them, and the checkpoint named `networks`, for `load_features` and `load_policy`."""
    fitted, cache, fourier = {}, context.cache(seed), None
    for name, feature_map in task.features.items():
        spec = context.task.features[name]
        params = feature_map.fit(np.random.default_rng(key_for(seed, spec)), inputs)
        key = digest(task.fingerprints.features[name], params)
        fitted[name] = FittedMap(params, functools.partial(feature_map.apply, params), key)
        if spec == "fourier":
            entry = cache.entry(FOURIER, key)
            if entry.load() is None:
                entry.save(params._asdict())
            fourier = entry.path.name
    write_index(cache, task.target.actions, task.data.obs_size, context.task.train, networks, fourier)
    return fitted


def collect_logs(
    context: TaskContext,
    task: ResolvedTask,
    seed: int,
    target: Policy,
    fitted: Mapping[str, FittedMap],
    missing: Mapping[tuple[str, str], Entry[SourceBlocks]],
    advance: Advance,
) -> None:
    """Store the blocks of each (log, feature map) among `missing`."""
    for source, log in task.data.logs.items():
        if names := [name for name in fitted if (source, name) in missing]:
            rows, each = logged_transitions(log), scaled(advance, 1 / len(missing))
            choices = next_choices(target, rows, seed)
            for name in names:
                blocks = reduce_rows(
                    fitted[name].features, rows, choices, episode_blocks(log), context.task.sample, each
                )
                missing[source, name].save(blocks)
