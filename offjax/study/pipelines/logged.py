"""A task with logs and no simulator: there are estimates, but no truth."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from offjax.features.feature_map import FitInputs
from offjax.features.reducer import expected_features, logged_transitions, start_choices
from offjax.policy import DRAWS, MAX_EXACT_ACTIONS
from offjax.store.files import digest
from offjax.study.context import Prepared, SolveInputs, TaskContext
from offjax.study.cost import Cost
from offjax.study.pipelines.features import collect_logs, fit_maps
from offjax.study.plan import key_for
from offjax.study.resolve import ResolvedTask
from offjax.study.runtime.progress import scaled
from offjax.study.stages.blocks import COLLECT
from offjax.study.stages.solve import solving_cost

MAX_STATES = 10_000


@dataclasses.dataclass(frozen=True, eq=False)
class LoggedPipeline:
    context: TaskContext
    task: ResolvedTask
    seeds: Sequence[int]

    def cost(self, seeds: int) -> Cost:
        sizes = [one.size for one in self.task.features.values()]
        return logs_cost(self.task, seeds) + solving_cost(self.context, sizes, seeds)

    def prepare(self, seeds: Sequence[int]) -> Prepared:
        context, task, inputs = self.context, self.task, []
        # The first observations of all the logs' episodes, so that every log is asked the same question.
        starts = np.concatenate([log.start_obs for log in task.data.logs.values()])
        starts = starts[_some(len(starts))]
        rows = logged_transitions(next(iter(task.data.logs.values())))
        unknown = dict.fromkeys(context.config.gamma, np.full(len(starts), np.nan))
        with (
            context.progress.stage(context.name, "collect", len(seeds)) as advance,
            context.devices.float64_device(),
        ):
            for seed in seeds:
                fitted = fit_maps(
                    context, task, seed, FitInputs(rows.at(_some(len(rows.obs))), task.target, None)
                )
                keys = {name: digest(task.fingerprints.target, one.key) for name, one in fitted.items()}
                entries = {
                    (source, name): context.cache(seed).entry(
                        COLLECT, COLLECT.key(key, log, context.task.sample), source, name
                    )
                    for source, log in task.fingerprints.sources.items()
                    for name, key in keys.items()
                }
                missing = {what: entry for what, entry in entries.items() if entry.load() is None}
                collect_logs(
                    context, task, seed, task.target, fitted, missing, scaled(advance, 1 / len(seeds))
                )
                choices = start_choices(task.target, starts, seed)
                for name, one in fitted.items():
                    sources = {source: entries[source, name] for source in task.data.logs}
                    states = expected_features(one.features, starts, choices)
                    inputs.append(
                        SolveInputs(seed, name, sources, states, digest(keys[name], starts), unknown)
                    )
        return Prepared(inputs, {})


def logs_cost(task: ResolvedTask, seeds: int) -> Cost:
    """The logs are in memory, with a copy of their observations and the target's choices at every row."""
    logs, target = task.data.logs.values(), task.target
    exact = target.kind == "probabilities" and target.actions.n <= MAX_EXACT_ACTIONS
    choices = 1 if target.kind == "deterministic" else target.actions.n if exact else DRAWS
    held = sum(
        4 * log.obs.nbytes + (2 * choices + 2) * (log.action.nbytes + log.reward.nbytes) for log in logs
    )
    widths = [one.size for one in task.features.values()]
    memory = held + (
        4 * 8 * MAX_STATES * (max(widths) + task.data.obs_size + target.actions.n) if logs else 0
    )
    flops = seeds * sum(len(log.obs) for log in logs) * sum(8 * width**2 for width in widths)
    return Cost(float64_flops=flops, least_memory=memory, memory=memory)


def _some(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(key_for("log")).choice(count, min(count, MAX_STATES), replace=False))
