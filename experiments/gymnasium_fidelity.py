"""How near our tasks are to Gymnasium's own, under random actions and under trained targets."""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np

import offjax

THEIRS = {
    "cartpole": "CartPole-v0",
    "mountaincar": "MountainCar-v0",
    "ant": "Ant-v4",
    "halfcheetah": "HalfCheetah-v4",
    "hopper": "Hopper-v4",
    "walker2d": "Walker2d-v4",
}
# Random episodes are cut here in both simulators, since a few of Ant's would otherwise take most of the time.
RANDOM_STEPS = 150
TRAINED_EPISODES = 60


def in_offjax(task: str, episodes: int, policy: Callable | None = None) -> np.ndarray:
    """The length and return of each episode, of random actions if there is no policy."""
    env = offjax.make_env(task)
    limit = env.limit if policy else RANDOM_STEPS

    def episode(key: jax.Array) -> jax.Array:
        def step(carry: Any) -> Any:
            (state, obs), length, total, _ = carry
            step_key = jax.random.fold_in(key, length)
            action = policy(obs[None]) if policy else env.actions.sample(step_key, 1)
            state, obs, reward, ended = env.step(step_key, state, action[0])
            return (state, obs), length + 1, total + reward, ended

        first = env.reset(jax.random.fold_in(key, limit)), 0, 0.0, False
        return jax.numpy.stack(jax.lax.while_loop(lambda c: ~c[3] & (c[1] < limit), step, first)[1:3])

    return np.asarray(jax.lax.map(episode, jax.random.split(jax.random.key(0), episodes), batch_size=20))


def in_gymnasium(task: str, episodes: int, policy: Callable | None = None) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        env = gymnasium.make(THEIRS[task], max_episode_steps=None if policy else RANDOM_STEPS)
    env.action_space.seed(0)
    found = np.zeros((episodes, 2))
    for episode in range(episodes):
        (obs, _), over = env.reset(seed=episode), False
        while not over:
            action = np.asarray(policy(obs[None]))[0] if policy else env.action_space.sample()
            shaped = max(-1, obs[0] - 0.5)
            obs, reward, terminated, truncated, _ = env.step(action)
            found[episode] += 1, shaped if task == "mountaincar" else reward
            over = terminated or truncated
    return found


def mean(samples: np.ndarray) -> str:
    return f"{samples.mean():.1f} ± {samples.std(ddof=1) / len(samples) ** 0.5:.1f}"


def main(folders: list[str], episodes: int) -> None:
    measures = "random length", "random reward a step", "trained return"
    print("| task |", *(f"{measure} | in Gymnasium |" for measure in measures))
    print("|---" * 7 + "|")
    for folder in folders:
        for task in offjax.load_results(folder).task.values:
            count = 20 if task == "halfcheetah" else episodes  # it never ends
            random = in_offjax(task, count), in_gymnasium(task, count)
            policy = offjax.load_policy(folder, task)
            cells = [
                *(mean(found[:, 0]) for found in random),
                *(f"{found[:, 1].sum() / found[:, 0].sum():.2f}" for found in random),
                *(mean(run(task, TRAINED_EPISODES, policy)[:, 1]) for run in (in_offjax, in_gymnasium)),
            ]
            print(f"| {task} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="run folders of the paper's tasks")
    parser.add_argument("--episodes", type=int, default=200)
    main(**vars(parser.parse_args()))
