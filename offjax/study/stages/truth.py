"""The truth stage: one pass of episodes scores every policy and gives the target's true values.

Episodes run without the time limit. A score sums their first steps, and a true value discounts them from a
state part of the way in. Rewards are kept rather than returns, so that a smaller gamma needs no simulation.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from offjax.data.transitions import Transitions
from offjax.errors import InputError
from offjax.store.cache import Stage
from offjax.study.config import TruthSettings, horizon
from offjax.study.plan import key_for
from offjax.study.runtime.devices import batches, unstacked
from offjax.study.runtime.progress import Advance, scaled
from offjax.study.stages.blocks import resampled
from offjax.study.stages.rollouts import Behaviour, Replay, Rollouts, joined, some_rows

SAMPLE_ROWS = 4096
REPLAY_TOLERANCE = 1e-3


class Truth(NamedTuple):
    obs: np.ndarray  # the evaluation states
    rewards: np.ndarray  # (rollout, state, step) from each; NaN for a rollout that cannot be used
    late_end_share: np.ndarray
    start_rewards: np.ndarray  # (policy, episode, step) from shared starts: each snapshot, then random
    returns: np.ndarray  # (policy, episode), within the time limit
    sample: Transitions  # of the target
    engine: np.ndarray  # its name, if MuJoCo stepped the task


TRUTH = Stage("truth", 1, Truth)


class Episodes(NamedTuple):
    """The first episode of each lane. Observations and actions are those of its first steps."""

    obs: np.ndarray  # (lane, step, ...)
    actions: np.ndarray
    rewards: np.ndarray  # zero after the end
    length: np.ndarray  # (lane,)
    terminated: np.ndarray
    nonfinite: np.ndarray

    def at(self, lanes: Any) -> "Episodes":
        return Episodes(*(field[lanes] for field in self))


def job_count(rollouts: Rollouts, settings: TruthSettings, actors: int) -> int:
    """For one seed."""
    scored, followed = _jobs_per_policy(rollouts, settings)
    replayed = 0 if rollouts.exact else settings.rollouts * math.ceil(settings.states / rollouts.lanes)
    return actors * scored + followed + replayed


def _jobs_per_policy(rollouts: Rollouts, settings: TruthSettings) -> tuple[int, int]:
    """For one that is only scored, and for the target, whose episodes also hold the evaluation states."""
    most = max(settings.episodes, settings.states)
    return math.ceil(settings.episodes / rollouts.lanes), math.ceil(most / rollouts.lanes)


def find_truth(
    rollouts: Rollouts,
    settings: TruthSettings,
    actors: Mapping[int, Sequence[Any]],
    engine: str,
    size: int,
    advance: Advance,
) -> dict[int, Truth]:
    """Each seed's last actor is its target."""
    scored, followed = _jobs_per_policy(rollouts, settings)
    each = job_count(rollouts, settings, len(next(iter(actors.values()))))
    per_job = scaled(advance, 1 / each / len(actors))

    def from_starts(seed: int, actor: Any, jobs: int, epsilon: float = 0.0) -> list[Behaviour]:
        keys = (rollouts.lane_keys(seed, "episode", first=job * rollouts.lanes) for job in range(jobs))
        return [Behaviour(actor, own, epsilon=epsilon) for own in keys]

    groups: dict[tuple[int, int], list[Behaviour]] = {}
    for seed, own in actors.items():
        groups |= {(seed, i): from_starts(seed, actor, scored) for i, actor in enumerate(own[:-1])}
        groups[seed, len(own) - 1] = from_starts(seed, own[-1], followed)
        groups[seed, len(own)] = from_starts(seed, own[-1], scored, epsilon=1.0)
    ran = _run_groups(rollouts, groups, size, per_job)

    walks = {seed: ran[seed, len(own) - 1][0].at(np.s_[: settings.states]) for seed, own in actors.items()}
    depths = {seed: _depths(seed, walk, rollouts.within) for seed, walk in walks.items()}
    if rollouts.exact:
        onward = {seed: [walk] for seed, walk in walks.items()}
    else:
        replays = {
            (seed, repeat): _replays(rollouts, seed, repeat, actors[seed][-1], walks[seed], depths[seed])
            for seed in actors
            for repeat in range(settings.rollouts)
        }
        again = _run_groups(rollouts, replays, size, per_job)
        onward = {
            seed: [again[seed, repeat][0].at(np.s_[: settings.states]) for repeat in range(settings.rollouts)]
            for seed in actors
        }

    found = {}
    for seed, own in actors.items():
        obs, rewards, late = _from_states(rollouts, walks[seed], depths[seed], onward[seed])
        starts = np.stack([ran[seed, i][0].rewards[: settings.episodes] for i in range(len(own) + 1)])
        returns = starts[..., : rollouts.simulator.limit].sum(-1, dtype=float)
        sample = resampled(ran[seed, len(own) - 1][1], SAMPLE_ROWS)
        found[seed] = Truth(
            obs, rewards, late, starts[..., : rollouts.horizon], returns, sample, np.asarray(engine)
        )
    return found


def _depths(seed: int, walk: Episodes, within: int) -> np.ndarray:
    """For each episode, one of its first live steps."""
    shares = np.random.default_rng(key_for(seed, "states")).random(len(walk.length))
    return (shares * np.minimum(walk.length, within)).astype(int)


def _replays(
    rollouts: Rollouts, seed: int, repeat: int, target: Any, walk: Episodes, depth: np.ndarray
) -> list[Behaviour]:
    jobs = []
    for first in range(0, len(depth), rollouts.lanes):
        lanes = np.arange(first, first + rollouts.lanes).clip(max=len(depth) - 1)
        replay = Replay(
            depth[lanes], rollouts.lane_keys(seed, "episode", first=first), walk.actions[lanes].swapaxes(0, 1)
        )
        jobs.append(Behaviour(target, rollouts.lane_keys(seed, "truth", repeat, first=first), replay=replay))
    return jobs


def _from_states(
    rollouts: Rollouts, walk: Episodes, depth: np.ndarray, onward: Sequence[Episodes]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states, the rewards from there on, and the share of rollouts that end after the time limit.

    A rollout that turns non-finite is left out, as its row is from the data, and so is a replay that strays.
    """
    lanes, ahead = np.arange(len(depth)), depth[:, None] + np.arange(rollouts.horizon)
    obs, rewards = walk.obs[lanes, depth], []
    for episodes in onward:
        arrived = np.isclose(episodes.obs[lanes, depth], obs, REPLAY_TOLERANCE, REPLAY_TOLERANCE).all(1)
        usable = arrived & ~(episodes.nonfinite & (episodes.length <= depth + rollouts.horizon))
        rewards.append(np.where(usable[:, None], episodes.rewards[lanes[:, None], ahead], np.nan))
    known = np.isfinite(rewards).all(-1).any(0)
    if not known.any():
        raise InputError("no true value was found: the simulator gave NaN or infinity in every rollout")
    late = np.mean(
        [episodes.terminated & (episodes.length > rollouts.simulator.limit) for episodes in onward]
    )
    return obs[known], np.stack(rewards)[:, known], np.asarray(late)


def _run_groups(
    rollouts: Rollouts, groups: Mapping[Any, Sequence[Behaviour]], size: int, advance: Advance
) -> dict[Any, tuple[Episodes, Transitions]]:
    """The episodes of each group's lanes and a sample of their rows, with all groups batched together."""
    jobs = [job for group in groups.values() for job in group]
    ran = (result for batch in batches(jobs, size) for result in _run_batch(rollouts, batch, size, advance))
    return {name: joined([next(ran) for _ in group]) for name, group in groups.items()}


def _run_batch(
    rollouts: Rollouts, jobs: Sequence[Behaviour], size: int, advance: Advance
) -> list[tuple[Episodes, Transitions]]:
    chunks = math.ceil(rollouts.episode_steps / rollouts.chunk_steps)
    early, samples, outcomes, alive = [], [], [], np.ones((len(jobs), rollouts.lanes), bool)
    for index, chunk in enumerate(rollouts.stream(jobs, size, rollouts.episode_steps)):
        if index * rollouts.chunk_steps < rollouts.within:
            early.append(
                [np.array(np.asarray(c)[: len(jobs), : rollouts.within]) for c in (chunk.obs, chunk.action)]
            )
        outcomes.append(
            [np.asarray(c)[: len(jobs)] for c in (chunk.reward, chunk.terminated, chunk.nonfinite)]
        )
        samples.append(some_rows(chunk, math.ceil(min(SAMPLE_ROWS / 2, 50 * rollouts.lanes) / chunks), index))
        alive &= ~(outcomes[-1][1] | outcomes[-1][2]).any(1)
        advance(len(jobs) / chunks)
        if not alive.any():
            break

    def by_lane(column: np.ndarray, steps: int) -> np.ndarray:
        padding = [(0, 0), (0, max(steps - column.shape[1], 0)), *[(0, 0)] * (column.ndim - 2)]
        return np.pad(column, padding)[:, :steps].swapaxes(1, 2)

    obs, actions = (by_lane(column, rollouts.within) for column in joined(early, 1))
    reward, terminated, nonfinite = (
        by_lane(column, rollouts.episode_steps) for column in joined(outcomes, 1)
    )
    ended = terminated | nonfinite
    live = ended.cumsum(-1, np.int32) == ended
    episodes = Episodes(
        obs, actions, reward * live, live.sum(-1), (terminated & live).any(-1), (nonfinite & live).any(-1)
    )
    return unstacked((episodes, jax.tree.map(lambda c: c[: len(jobs)], joined(samples, 1))), len(jobs))


def discounted(rewards: np.ndarray, gamma: float) -> np.ndarray:
    steps = int(horizon(gamma))
    return rewards[..., :steps] @ gamma ** np.arange(steps)


def true_values(truth: Truth, gamma: float) -> np.ndarray:
    return np.nanmean(discounted(truth.rewards, gamma), 0)
