"""A tabular example as a task: rows are drawn independently, and the truth is exact."""

import inspect
from collections.abc import Sequence

import numpy as np

from offjax.envs.examples import EXAMPLES
from offjax.errors import unknown
from offjax.policy import equally
from offjax.store.files import digest
from offjax.study.config import BLOCKS
from offjax.study.context import Prepared, SolveInputs, TaskContext
from offjax.study.cost import Cost
from offjax.study.plan import Source, key_for
from offjax.study.policy_stats import state_values
from offjax.study.runtime.progress import Advance, scaled
from offjax.study.stages.blocks import COLLECT, SourceBlocks
from offjax.study.stages.logged import reduce_rows
from offjax.study.stages.solve import solving_cost

ROW_BYTES = 100


class TabularPipeline:
    """`target` is the example's own data and `random` is uniform over states and actions."""

    def __init__(self, context: TaskContext) -> None:
        task, gammas = context.task, context.config.gamma
        if (example := EXAMPLES.get(task.env.removeprefix("tabular:"))) is None:
            raise unknown("task", task.env, [f"tabular:{name}" for name in EXAMPLES])
        known = inspect.signature(example).parameters
        if strays := task.options.keys() - known.keys():
            raise unknown(f"option of {task.env}:", min(strays), known)
        self.context, self.seeds = context, context.config.seeds
        self._mdp = example(**{"gamma": gammas[0]} | task.options)
        self._values = {gamma: self._mdp.values(gamma) for gamma in gammas}

    def cost(self, seeds: int) -> Cost:
        memory = ROW_BYTES * self.context.config.rows
        return Cost(least_memory=memory, memory=memory) + solving_cost(
            self.context, [self._mdp.features.shape[-1]], seeds
        )

    def prepare(self, seeds: Sequence[int]) -> Prepared:
        context, (name,), inputs = self.context, self.context.task.features, []
        fingerprint, sources = digest(vars(self._mdp)), context.plan.sources
        with (
            context.progress.stage(context.name, "collect", len(seeds)) as advance,
            context.devices.float64_device(),
        ):
            for seed in seeds:
                entries = {}
                for source in sources:
                    key = COLLECT.key(fingerprint, source, context.config.rows, context.task.sample)
                    entries[source.name] = entry = context.cache(seed).entry(COLLECT, key, source.name, name)
                    if entry.load() is None:
                        entry.save(self._blocks(seed, source, scaled(advance, 1 / len(seeds) / len(sources))))
                inputs.append(
                    SolveInputs(seed, name, entries, self._mdp.state_features(), fingerprint, self._values)
                )
        values = np.stack(list(self._values.values()))
        return Prepared(inputs, dict.fromkeys(seeds, state_values(context.config.gamma, values, 0 * values)))

    def _blocks(self, seed: int, source: Source, advance: Advance) -> SourceBlocks:
        mdp, rng = self._mdp, np.random.default_rng(key_for(seed, "collect", source.name))
        data = mdp.data if source.kind == "target" else np.full(mdp.data.shape, 1 / mdp.data.size)
        rows, next_action = mdp.transitions_from(rng, round(source.size * self.context.config.rows), data)
        blocks = reduce_rows(
            lambda state, action: mdp.features[state[:, 0], action],
            rows,
            equally(next_action[:, None]),
            np.arange(len(next_action)) % BLOCKS,
            self.context.task.sample,
            advance,
        )
        # An example's data may never reach the states that pay the most.
        return blocks._replace(reward_range=np.array([mdp.rewards.min(), mdp.rewards.max()]))
