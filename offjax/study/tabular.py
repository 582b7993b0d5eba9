"""A tabular example as a task: rows are drawn independently, and the truth is exact."""

import inspect
import math
from collections.abc import Sequence

import jax
import numpy as np

from offjax.envs.examples import EXAMPLES
from offjax.errors import unknown
from offjax.store.files import Arrays, digest
from offjax.study import facts
from offjax.study.bench import Bench, Material, moments_stage
from offjax.study.config import BLOCKS
from offjax.study.plan import Source, key_for
from offjax.study.stages.collect import stored_blocks
from offjax.study.sums import new_sums

CHUNK_ROWS = 4096


class TabularPipeline:
    """`target` is the example's own data and `random` is uniform over states and actions."""

    width, trainer, rollouts = 1, None, None

    def __init__(self, bench: Bench) -> None:
        task = bench.task
        if (example := EXAMPLES.get(task.env.removeprefix("tabular:"))) is None:
            raise unknown("task", task.env, [f"tabular:{name}" for name in EXAMPLES])
        known = inspect.signature(example).parameters
        if strays := task.options.keys() - known.keys():
            raise unknown(f"option of {task.env}:", min(strays), known)
        self.bench, self.mdp = bench, example(**{"gamma": bench.config.gamma[0]} | task.options)
        self.values = {gamma: self.mdp.values(gamma) for gamma in bench.config.gamma}
        self.prints = {"env": digest(vars(self.mdp))}
        self.sizes = dict.fromkeys(task.features, int(self.mdp.features.shape[-1]))

    def run(self, seeds: Sequence[int]) -> tuple[list[Material], dict[int, facts.Facts]]:
        bench, (name,), states = self.bench, self.sizes, self.mdp.state_features()
        settings = self.prints, bench.config.rows, bench.config.precision, bench.task.sample
        keys = {source.name: digest(settings, source) for source in bench.plan.sources}
        with bench.progress.stage(bench.name, "collect", len(seeds)) as advance:
            for seed in seeds:
                for source in bench.plan.sources:
                    place = moments_stage(source.name, name), keys[source.name]
                    if not bench.shelf(seed).file(*place).exists():
                        bench.shelf(seed).save(*place, self._blocks(seed, source, states.shape[1]))
                    advance(1 / len(seeds) / len(keys))
        values = np.stack(list(self.values.values()))
        known = facts.exact(bench.config.gamma, values, np.zeros_like(values))
        materials = [Material(seed, name, keys, states, self.prints["env"], self.values) for seed in seeds]
        return materials, dict.fromkeys(seeds, known)

    def _blocks(self, seed: int, source: Source, size: int) -> Arrays:
        bench, mdp = self.bench, self.mdp
        rng = np.random.default_rng(key_for(seed, "collect", source.name))
        data = mdp.data if source.kind == "target" else np.full(mdp.data.shape, 1 / mdp.data.size)
        rows, count = round(source.size * bench.config.rows / BLOCKS), len(bench.devices.devices)
        width, chunk = count * math.ceil(BLOCKS / count), min(CHUNK_ROWS, bench.config.rows // BLOCKS)
        sums = new_sums(bench, "given", lambda *columns: columns, width, size)
        for start in range(0, rows, chunk):
            drawn = [
                np.resize(c, (width, chunk, *c.shape[1:])) for c in mdp.sample(rng, BLOCKS * chunk, data)
            ]
            # The examples' features are exact in float64, and some are singular only there.
            with jax.enable_x64(not bench.whitened):
                sums.add(*drawn, np.tile(start + np.arange(chunk) < rows, (width, 1)).astype(np.float32))
            bench.progress.check()
        blocks = jax.tree.map(lambda leaf: leaf[:BLOCKS], sums.result())
        return stored_blocks(blocks) | {"sample": mdp.sample(rng, bench.task.sample, data)[0]}
