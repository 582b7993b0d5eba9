"""From a batch of seeds to stored moments, for a task with a simulator or logs.

Each stage runs only for the seeds whose output is not on the shelf. Later keys hash the trained weights
themselves, so work is never reused with a policy that was trained again and came out differently.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from offjax.features.fourier import Fourier, draw_fourier, median_squared_distance
from offjax.features.policy import Featurizer, Lens
from offjax.store.files import Arrays, digest
from offjax.store.trained import Networks, describe_networks
from offjax.study import facts, logged
from offjax.study.bench import Bench, Material, moments_stage
from offjax.study.config import horizon
from offjax.study.plan import Source, key_for
from offjax.study.rollouts import Driver, Rollouts
from offjax.study.stages import truth
from offjax.study.stages.collect import Order, collect
from offjax.study.stages.train import Trainer
from offjax.study.subject import Subject, fourier_inputs


@dataclasses.dataclass
class Seed:
    """What is known of one seed so far."""

    number: int
    actors: list[Any]  # the training snapshots; the last is the target
    key: str  # of the environment, the target and the trained features
    networks: Networks | None = None
    survey: Arrays = dataclasses.field(default_factory=dict)
    truth: Arrays = dataclasses.field(default_factory=dict)
    weaker: list[int] = dataclasses.field(default_factory=list)
    lenses: dict[str, Lens] = dataclasses.field(default_factory=dict)


class Pipeline:
    def __init__(self, bench: Bench, subject: Subject) -> None:
        self.bench, self.subject = bench, subject
        self.trainer = Trainer(bench, subject) if subject.learner else None
        self.rollouts = Rollouts(bench, subject) if subject.env else None
        self.sizes = {name: features.size for name, features in subject.features.items()}
        self.prints = subject.prints

    @property
    def width(self) -> int:
        """Seeds that go through the stages together."""
        if self.trainer:
            return self.trainer.width
        return 1 if self.bench.devices.on_cpu else len(self.bench.config.seeds)

    def run(self, numbers: Sequence[int]) -> tuple[list[Material], dict[int, facts.Facts]]:
        seeds = self._train(numbers)
        if self.rollouts:
            self._survey(self.rollouts, seeds)
            self._truth(self.rollouts, seeds)
        for seed in seeds:
            self._fix_features(seed)
        self._collect(seeds)
        materials = [self._material(seed, name) for seed in seeds for name in self.subject.features]
        known = {
            s.number: facts.simulated(self.bench, s.survey, s.truth, s.weaker) for s in seeds if s.survey
        }
        return materials, known

    def _train(self, numbers: Sequence[int]) -> list[Seed]:
        given = self.prints.get("env"), self.prints.get("target")
        if not self.trainer:
            return [Seed(number, [()], digest(given)) for number in numbers]
        with self.bench.progress.stage(self.bench.name, "train", len(numbers)) as advance:
            trained = self.trainer.run(numbers, advance)
        count = len(self.bench.task.train.snapshot_steps)
        return [
            Seed(number, [nets.actor(i) for i in range(count)], digest(given, nets), nets)
            for number, nets in trained.items()
        ]

    def _staged(self, stage: str, keys: dict[int, str], compute: Callable[..., dict[int, Arrays]]) -> Any:
        shelf = self.bench.shelf
        with self.bench.progress.stage(self.bench.name, stage, len(keys)) as advance:
            found = {number: shelf(number).load(stage, key) for number, key in keys.items()}
            if missing := [number for number in keys if found[number] is None]:
                for number, arrays in compute(missing, advance).items():
                    shelf(number).save(stage, keys[number], arrays)
                    found[number] = arrays
        return found

    def _survey(self, rollouts: Rollouts, seeds: list[Seed]) -> None:
        task, actors = self.bench.task, {seed.number: seed.actors for seed in seeds}
        keys = {seed.number: digest(seed.key, task.lanes, task.truth.episodes) for seed in seeds}
        found = self._staged(
            "survey", keys, lambda todo, step: truth.survey(rollouts, _only(actors, todo), step)
        )
        for seed in seeds:
            seed.survey = found[seed.number]
            seed.weaker = facts.weaker_snapshots(
                seed.survey["returns"], self.bench.config.weaker * task.trained
            )

    def _truth(self, rollouts: Rollouts, seeds: list[Seed]) -> None:
        task, steps = self.bench.task, horizon(max(self.bench.config.gamma))
        actors = {seed.number: [seed.actors[i] for i in (-1, *seed.weaker)] for seed in seeds}
        keys = {seed.number: digest(seed.key, task.lanes, task.truth, steps, seed.weaker) for seed in seeds}
        found = self._staged(
            "truth", keys, lambda todo, step: truth.truth(rollouts, _only(actors, todo), step)
        )
        for seed in seeds:
            seed.truth = found[seed.number]

    def _fix_features(self, seed: Seed) -> None:
        """Choose the seed's feature parameters, and record them for `load_policy` and `load_features`."""
        task, shelf = self.bench.task, self.bench.shelf(seed.number)
        files, params = {}, dict[str, Any]()
        if self.trainer and seed.networks:
            files["networks"], params["neural"] = self.trainer.name, seed.networks.critic
        if "fourier" in task.features.values():
            rows = seed.survey or logged.sample_pairs(self.subject)
            key = digest(rows["obs"], rows["action"], task.fourier)
            if (drawn := shelf.load("fourier", key)) is None:
                shelf.save("fourier", key, drawn := self._draw_fourier(seed.number, rows))
            files["fourier"], params["fourier"] = shelf.file("fourier", key).name, Fourier(**drawn)  # type: ignore[arg-type]
        describe_networks(shelf, self.subject.actions, self.subject.obs_size, task.train, **files)
        for name, spec in task.features.items():
            seed.lenses[name] = Lens(seed.actors[-1], params.get(spec, ()), key_for(seed.number, "actions"))

    def _draw_fourier(self, number: int, rows: Arrays) -> Arrays:
        settings, rng = self.bench.task.fourier, np.random.default_rng(key_for(number, "fourier"))
        inputs = fourier_inputs(self.subject, rows["obs"], rows["action"])
        spread = inputs.std(0)
        scale = np.where(settings.standardize & (spread > 1e-6 * np.abs(inputs).max(0)), spread, 1)
        sharpness = settings.sharpness / median_squared_distance(rng, inputs / scale)
        frequencies, phases = map(np.asarray, draw_fourier(rng, inputs.shape[1], settings.size, sharpness))
        return {"frequencies": frequencies / scale[:, None], "phases": phases}

    def _features_key(self, seed: Seed, name: str) -> str:
        return digest(seed.key, seed.lenses[name].features, self.prints.get(f"features {name}"))

    def _source_keys(self, seed: Seed, name: str) -> dict[str, str]:
        config, task, keys = self.bench.config, self.bench.task, {}
        common = self._features_key(seed, name), config.precision, task.sample
        for source in self.bench.plan.sources:
            snapshot = seed.weaker[int(source.level) - 1] if source.kind == "weaker" else None
            volume = () if source.kind == "log" else (config.rows, task.lanes)
            keys[source.name] = digest(
                common, source, snapshot, volume, self.prints.get(f"{source.kind} {source.name}")
            )
        return keys

    def _driver(self, seed: Seed, source: Source, limit: int) -> Driver:
        kind, level = source.kind, float(source.level)
        return Driver(
            key=None,
            actor=seed.actors[seed.weaker[int(level) - 1] if kind == "weaker" else -1],
            limit=limit,
            behaviour=list(self.subject.behaviours).index(source.name) + 1 if kind == "behaviour" else 0,
            epsilon={"random": 1.0, "epsilon": level}.get(kind, 0.0),
            noise=level if kind == "gaussian" else 0.0,
        )

    def _collect(self, seeds: list[Seed]) -> None:
        bench, features = self.bench, self.subject.features
        keys = {(seed.number, name): self._source_keys(seed, name) for seed in seeds for name in features}
        missing = {
            (seed.number, source.name, name): (
                moments_stage(source.name, name),
                keys[seed.number, name][source.name],
            )
            for seed in seeds
            for source in bench.plan.sources
            for name in features
        }
        missing = {what: at for what, at in missing.items() if not bench.shelf(what[0]).file(*at).exists()}
        names, wanted = {name for _, _, name in missing}, {what[:2] for what in missing}
        todo = [
            (s, source) for s in seeds for source in bench.plan.sources if (s.number, source.name) in wanted
        ]

        def save(number: int, source: Source, name: str, arrays: Arrays) -> None:
            if at := missing.get((number, source.name, name)):
                bench.shelf(number).save(*at, arrays)

        with bench.progress.stage(bench.name, "collect", len(seeds)) as advance:
            orders = []
            for seed, source in todo:
                lenses = {name: lens for name, lens in seed.lenses.items() if name in names}
                if source.kind == "log":
                    for name, lens in lenses.items():
                        save(
                            seed.number, source, name, logged.blocks(bench, self.subject, source, name, lens)
                        )
                elif self.rollouts:
                    orders.append(
                        Order(
                            seed.number, source, self._driver(seed, source, self.rollouts.env.limit), lenses
                        )
                    )
            if self.rollouts:
                for order, name, arrays in collect(self.rollouts, orders, advance):
                    save(order.seed, order.source, name, arrays)

    def _material(self, seed: Seed, name: str) -> Material:
        bench, featurizer = self.bench, Featurizer(self.subject.target, self.subject.features[name])
        obs = seed.truth["obs"] if seed.truth else logged.start_states(self.subject)
        states = bench.program(("states", name), lambda: jax.jit(featurizer.states))(seed.lenses[name], obs)
        values = {
            gamma: truth.discounted(seed.truth["rewards"], gamma).mean(0)
            if seed.truth
            else np.full(len(obs), np.nan)
            for gamma in bench.config.gamma
        }
        key = digest(self._features_key(seed, name), obs, bench.task.truth if seed.truth else None)
        return Material(seed.number, name, self._source_keys(seed, name), np.asarray(states), key, values)


def _only(actors: dict[int, Any], numbers: Sequence[int]) -> dict[int, Any]:
    return {number: actors[number] for number in numbers}
