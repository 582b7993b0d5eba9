"""A task with a simulator: train, find the truth, fit the features, collect.

Each stage runs only for the seeds whose output is not stored. Later keys hash the trained weights
themselves, so work is never reused with a policy that was trained again and came out differently.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

from offjax.agents.networks import Network
from offjax.features.feature_map import FitInputs
from offjax.features.reducer import expected_features
from offjax.store.cache import Entry, load_else_compute
from offjax.store.files import digest
from offjax.study import cost, policy_stats
from offjax.study.config import BLOCKS
from offjax.study.context import Prepared, SolveInputs, TaskContext
from offjax.study.cost import Cost
from offjax.study.pipelines.features import FittedMap, collect_logs, fit_maps
from offjax.study.pipelines.logged import logs_cost
from offjax.study.plan import Source, key_for
from offjax.study.resolve import ResolvedTask
from offjax.study.runtime.progress import scaled
from offjax.study.stages.blocks import COLLECT, SourceBlocks
from offjax.study.stages.collect import Collector, SeedParams, jobs_of
from offjax.study.stages.rollouts import Behaviour, Rollouts
from offjax.study.stages.solve import solving_cost
from offjax.study.stages.train import Trainer
from offjax.study.stages.truth import TRUTH, Truth, find_truth, job_count, true_values

# Draws that stand in for the mean over a sampling policy's actions at an evaluation state.
EVALUATION_DRAWS = 1024


class Policies(NamedTuple):
    actors: list[Any]  # the training snapshots; the last is the target
    critic: Network | None
    key: str  # of the environment and of these


class Seed(NamedTuple):
    """All that is known of one seed before collecting."""

    policies: Policies
    truth: Truth
    weaker: list[int]  # places among the actors
    maps: dict[str, FittedMap]


class SimulatedPipeline:
    def __init__(self, context: TaskContext, task: ResolvedTask, seeds: Sequence[int]) -> None:
        assert task.data.simulator
        self.context, self.task, self.seeds = context, task, seeds
        self._trainer = Trainer(context, task) if context.task.trained else None
        policies = [task.target, *task.behaviours.values()]
        self._rollouts = Rollouts(context, task.data.simulator, policies, task.data.obs_size)
        self._collector = Collector(context, self._rollouts, task.target, task.features)
        self._simulated = [source for source in context.plan.sources if source.kind != "log"]
        self._state_features = context.devices.jit(self._features_of_states)

    def prepare(self, seeds: Sequence[int]) -> Prepared:
        context, size = self.context, self._batch_size(len(seeds))
        policies = self._policies(seeds)
        truths = self._truths(policies, size)
        known = {seed: self._seed(seed, policies[seed], truths[seed]) for seed in seeds}
        entries = {seed: self._entries(seed, known[seed]) for seed in seeds}
        self._collect(known, entries, size)
        schedule = context.task.train if self._trainer else None
        return Prepared(
            [inputs for seed in seeds for inputs in self._solve_inputs(seed, known[seed], entries[seed])],
            {
                seed: policy_stats.simulated_stats(one.truth, context.config.gamma, one.weaker, schedule)
                for seed, one in known.items()
            },
            frozenset(str(truth.engine) for truth in truths.values()) - {""},
        )

    def cost(self, seeds: int) -> Cost:
        context, rollouts, size = self.context, self._rollouts, self._batch_size(seeds)
        snapshots = len(context.task.train.snapshot_steps) if self._trainer else 1
        scoring = seeds * job_count(rollouts, context.task.truth, snapshots)
        collecting = seeds * sum(map(jobs_of, self._simulated))
        steps = math.ceil(scoring / size) * rollouts.episode_steps
        steps += math.ceil(collecting / size) * self._collector.chunks * rollouts.chunk_steps
        rows = seeds * context.config.rows * sum(source.size for source in self._simulated)
        widths = [one.size // getattr(one, "action_blocks", 1) for one in self.task.features.values()]
        network = 2 * sum(width**2 for width in context.task.train.hidden[1:]) * context.task.trained
        job_bytes, recorded = (
            rollouts.job_bytes + self._collector.job_bytes,
            24 * rollouts.lanes * rollouts.episode_steps,
        )
        fixed = self._collector.working_bytes + scoring * recorded
        own = Cost(
            physics_programs=int(cost.physics_weight(context.task.env) >= 1),
            float32_flops=rows * (4 * network + 200 * sum(widths)),
            float64_flops=rows * sum(4 * width**2 for width in widths),
            disk=4 * scoring * rollouts.lanes * rollouts.horizon,
            least_memory=fixed + BLOCKS * job_bytes,
            memory=fixed + (size + 2 * BLOCKS) * job_bytes,
        )
        sizes = [one.size for one in self.task.features.values()]
        total = own + cost.simulating(context.task.env, steps, steps * size * rollouts.lanes)
        total += logs_cost(self.task, seeds) + solving_cost(context, sizes, seeds)
        return total + self._trainer.cost(seeds) if self._trainer else total

    def _batch_size(self, seeds: int) -> int:
        """One size for the truth and for collecting, so that they share a compiled program."""
        return self._rollouts.batch_size(
            seeds * sum(map(jobs_of, self._simulated)), self._collector.job_bytes
        )

    def _policies(self, seeds: Sequence[int]) -> dict[int, Policies]:
        given = self.task.fingerprints.env, self.task.fingerprints.target
        if not self._trainer:
            return dict.fromkeys(seeds, Policies([()], None, digest(given)))
        with self.context.progress.stage(self.context.name, "train", len(seeds)) as advance:
            trained = self._trainer.run(seeds, advance)
        snapshots = range(len(self.context.task.train.snapshot_steps))
        return {
            seed: Policies([networks.actor(i) for i in snapshots], networks.critic, digest(given, networks))
            for seed, networks in trained.items()
        }

    def _truths(self, policies: Mapping[int, Policies], size: int) -> dict[int, Truth]:
        context = self.context
        entries = {
            seed: context.cache(seed).entry(TRUTH, self._truth_key(own)) for seed, own in policies.items()
        }
        with context.progress.stage(context.name, "truth", len(policies)) as advance:

            def compute(seeds: Sequence[int]) -> dict[int, Truth]:
                actors = {seed: policies[seed].actors for seed in seeds}
                return find_truth(
                    self._rollouts, context.task.truth, actors, self.task.data.engine, size, advance
                )

            return load_else_compute(entries, compute)

    def _truth_key(self, policies: Policies) -> str:
        return TRUTH.key(policies.key, self.context.task.truth, self._rollouts.lanes, self._rollouts.horizon)

    def _seed(self, seed: int, policies: Policies, truth: Truth) -> Seed:
        wanted = self.context.config.weaker if self._trainer else ()
        inputs = FitInputs(truth.sample, self.task.target.with_params(policies.actors[-1]), policies.critic)
        maps = fit_maps(self.context, self.task, seed, inputs, self._trainer.name if self._trainer else None)
        return Seed(
            policies, truth, policy_stats.weaker_snapshots(truth.returns, wanted) if wanted else [], maps
        )

    def _entries(self, seed: int, known: Seed) -> dict[tuple[str, str], Entry[SourceBlocks]]:
        """By source and feature map."""
        context, rollouts, entries = self.context, self._rollouts, {}
        volume = context.config.rows, context.config.precision, rollouts.lanes, rollouts.episode_steps
        for source in context.plan.sources:
            snapshot = known.weaker[int(source.level) - 1] if source.kind == "weaker" else None
            origin = (
                source,
                snapshot,
                self.task.fingerprints.sources.get(source.name),
                source.kind == "log" or volume,
            )
            for name, fitted in known.maps.items():
                key = COLLECT.key(known.policies.key, fitted.key, origin, context.task.sample)
                entries[source.name, name] = context.cache(seed).entry(COLLECT, key, source.name, name)
        return entries

    def _collect(
        self,
        known: Mapping[int, Seed],
        entries: Mapping[int, Mapping[tuple[str, str], Entry[SourceBlocks]]],
        size: int,
    ) -> None:
        context, jobs = self.context, []
        with context.progress.stage(context.name, "collect", len(known)) as advance:
            missing = {
                seed: {what: entry for what, entry in own.items() if entry.load() is None}
                for seed, own in entries.items()
            }
            names = sorted({name for own in missing.values() for _, name in own})
            for seed, one in known.items():
                target = self.task.target.with_params(one.policies.actors[-1])
                with context.devices.float64_device(), jax.default_matmul_precision("highest"):
                    collect_logs(
                        context, self.task, seed, target, one.maps, missing[seed], scaled(advance, 0)
                    )
                params = SeedParams(target.params, {name: one.maps[name].params for name in names})
                for source in self._simulated:
                    if any((source.name, name) in missing[seed] for name in names):
                        jobs += self._collector.jobs(seed, source, self._behaviour(one, source), params)
            for job, name, blocks in self._collector.run(jobs, size, advance):
                if entry := missing[job.seed].get((job.source.name, name)):
                    entry.save(blocks)

    def _behaviour(self, known: Seed, source: Source) -> Behaviour:
        kind, level, actors = source.kind, float(source.level), known.policies.actors
        return Behaviour(
            actor=actors[known.weaker[int(level) - 1]] if kind == "weaker" else actors[-1],
            policy=list(self.task.behaviours).index(source.name) + 1 if kind == "behaviour" else 0,
            epsilon={"random": 1.0, "epsilon": level}.get(kind, 0.0),
            noise=level if kind == "gaussian" else 0.0,
        )

    def _solve_inputs(
        self, seed: int, known: Seed, entries: Mapping[tuple[str, str], Entry[SourceBlocks]]
    ) -> list[SolveInputs]:
        params = SeedParams(
            known.policies.actors[-1], {name: fitted.params for name, fitted in known.maps.items()}
        )
        states = jax.device_get(self._state_features(params, key_for(seed, "actions"), known.truth.obs))
        values = {gamma: true_values(known.truth, gamma) for gamma in self.context.config.gamma}
        return [
            SolveInputs(
                seed,
                name,
                {source.name: entries[source.name, name] for source in self.context.plan.sources},
                states[name],
                digest(self._truth_key(known.policies), fitted.key, known.truth.obs),
                values,
            )
            for name, fitted in known.maps.items()
        ]

    @jax.default_matmul_precision("highest")
    def _features_of_states(self, params: SeedParams, key: jax.Array, obs: jax.Array) -> dict[str, jax.Array]:
        target = self.task.target.with_params(params.target)
        choices = target.distribution(jax.random.wrap_key_data(key), obs, EVALUATION_DRAWS)
        return {
            name: expected_features(functools.partial(self.task.features[name].apply, own), obs, choices)
            for name, own in params.features.items()
        }
