"""The stages that score policies and find true values, by Monte Carlo."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.store.files import Arrays
from offjax.study.config import horizon
from offjax.study.plan import key_for
from offjax.study.rollouts import CHUNK_STEPS, NEVER, Driver, EpisodeRecorder, Rollouts
from offjax.study.runtime.devices import batches, stacked, unstacked
from offjax.study.runtime.progress import Advance, scaled

SURVEY_SAMPLE_ROWS = 4096


def survey(rollouts: Rollouts, actors: Mapping[int, Sequence[Any]], advance: Advance) -> dict[int, Arrays]:
    """For each seed, the returns of its actors and then of random actions, and rows of the last actor."""
    limit, episodes = rollouts.env.limit, rollouts.bench.task.truth.episodes
    parts, chunks = math.ceil(episodes / rollouts.lanes), math.ceil(limit / CHUNK_STEPS)
    drivers = [
        Driver(key_for(seed, "survey", part), actor, limit, epsilon=epsilon)
        for seed, own in actors.items()
        for actor, epsilon in _then_random(own)
        for part in range(parts)
    ]
    each = len(drivers) // len(actors)
    width, found = rollouts.width(each), []
    for batch in batches(drivers, width):
        loaded, recorder, samples = (
            rollouts.load(batch, width),
            EpisodeRecorder(width, rollouts.lanes, limit),
            [],
        )
        for chunk, (_, rows) in enumerate(rollouts.stream(loaded, rollouts.start(loaded), limit)):
            recorder.add(rows)
            samples.append(rollouts.take(rows, math.ceil(SURVEY_SAMPLE_ROWS / chunks / parts), chunk))
            advance(len(batch) / len(drivers) / chunks)
        sample = jax.tree.map(lambda *columns: np.concatenate(columns, 1), *samples)
        found += unstacked((recorder.episodes.rewards.sum(-1), sample), len(batch))

    def gather(own: Sequence[Any]) -> Arrays:
        returns = np.stack([returns for returns, _ in own]).reshape(each // parts, -1)[:, :episodes]
        rows = jax.tree.map(
            lambda *columns: np.concatenate(columns), *(s for _, s in own[-2 * parts : -parts])
        )
        return {"returns": returns, "obs": rows.obs[~rows.broken], "action": rows.action[~rows.broken]}

    return {seed: gather(own) for seed, own in zip(actors, batches(found, each), strict=True)}


class _Job(NamedTuple):
    """`driver` walks to the lanes' starting points, and the rollouts from there use `key`."""

    driver: Driver
    key: np.ndarray
    depth: np.ndarray  # where in its episode each lane starts, as a share of the steps on offer


def repeats(rollouts: Rollouts) -> int:
    exact = rollouts.env.deterministic and rollouts.subject.target.gives == "actions"
    return 1 if exact else rollouts.bench.task.truth.rollouts


def truth(rollouts: Rollouts, actors: Mapping[int, Sequence[Any]], advance: Advance) -> dict[int, Arrays]:
    """Rewards with no time limit: of the first actor from evaluation states, and of all from shared starts.

    Rewards are kept rather than returns, so that a smaller gamma needs no new simulation.
    """
    settings, lanes, count = rollouts.bench.task.truth, rollouts.lanes, repeats(rollouts)
    state_parts, start_parts = (math.ceil(n / lanes) for n in (settings.states, settings.episodes))
    jobs = []
    for seed, own in actors.items():
        for repeat, part in np.ndindex(count, state_parts):
            walk = key_for(seed, "states", part)
            depth = np.random.default_rng(walk).random(lanes)
            jobs.append(_Job(Driver(walk, own[0], NEVER), key_for(seed, "truth", part, repeat), depth))
        for actor, epsilon in _then_random(own):
            for part in range(start_parts):  # the survey's episodes, now without the time limit
                driver = Driver(key_for(seed, "survey", part), actor, NEVER, epsilon=epsilon)
                jobs.append(_Job(driver, driver.key, np.zeros(lanes)))
    each, found = len(jobs) // len(actors), []
    width = rollouts.width(each)
    for batch in batches(jobs, width):
        found += _follow(rollouts, batch, width, scaled(advance, len(batch) / len(jobs)))

    def gather(own: Sequence[Any]) -> Arrays:
        def joined(jobs: Sequence[Any], parts: int, keep: int) -> Any:
            def join(*columns: np.ndarray) -> np.ndarray:
                return np.concatenate(columns).reshape(-1, parts * lanes, *columns[0].shape[1:])[:, :keep]

            return jax.tree.map(join, *jobs)

        obs, rewards, late = joined(own[: count * state_parts], state_parts, settings.states)
        start_rewards = joined(own[count * state_parts :], start_parts, settings.episodes)[1]
        return {"obs": obs[0], "rewards": rewards, "late": late, "start_rewards": start_rewards}

    return {seed: gather(own) for seed, own in zip(actors, batches(found, each), strict=True)}


def _follow(rollouts: Rollouts, jobs: Sequence[_Job], width: int, advance: Advance) -> list[Any]:
    """Each job's first observations, its rewards from there, and whether it ended after the time limit."""
    bench, limit = rollouts.bench, rollouts.env.limit
    within, steps = min(bench.task.truth.within, limit), int(horizon(max(bench.config.gamma)))
    drivers = rollouts.load([job.driver for job in jobs], width)
    keys, depth = stacked([(job.key, job.depth) for job in jobs], width)

    # The first walk finds how long each episode lives. The second, with the same keys, stops part way.
    lanes, scout = rollouts.start(drivers), EpisodeRecorder(width, rollouts.lanes, within)
    for _, rows in rollouts.stream(drivers, lanes, within):
        scout.add(rows)
        advance(0)
    hold = (depth * scout.episodes.length).astype(int)
    for held, _ in rollouts.stream(drivers, lanes, within, hold):
        lanes = held
        advance(0)

    recorder = EpisodeRecorder(width, rollouts.lanes, steps)
    for _, rows in rollouts.stream(drivers._replace(key=bench.devices.put(keys)), lanes, steps):
        recorder.add(rows)
        advance(CHUNK_STEPS / steps)
        if not recorder.alive.any():
            break
    rewards, length, terminated = recorder.episodes
    return unstacked((lanes.obs, rewards, terminated & (hold + length > limit)), len(jobs))


def _then_random(actors: Sequence[Any]) -> list[tuple[Any, float]]:
    """Each actor with its epsilon."""
    return [*((actor, 0.0) for actor in actors), (actors[0], 1.0)]


def discounted(rewards: np.ndarray, gamma: float) -> np.ndarray:
    steps = int(horizon(gamma))
    return rewards[..., :steps] @ gamma ** np.arange(steps)


def standard_error(samples: np.ndarray, axis: int) -> np.ndarray:
    """Zero for one sample, which stands for an exact value here."""
    count = samples.shape[axis]
    return samples.std(axis) / math.sqrt(max(count - 1, 1))
