"""How often the jackknife's 95% interval covers the estimator's own limit, and how often the true value."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator

import harness
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import offjax

EPISODES, STEPS = 100, 20
METHODS: dict[str, Callable[..., offjax.Fit]] = {
    "LSTD, ridge 0": functools.partial(offjax.lstd, ridge=0),
    "LSTD, ridge 0.01": functools.partial(offjax.lstd, ridge=0.01),
    "FQI, ridge 0, 20 rounds": functools.partial(offjax.fqi, ridge=0, rounds=20),
}
DIMENSIONS = {"dense": 4, "one-hot": None}


def episode(mdp: offjax.TabularMDP, key: jax.Array) -> offjax.Moments:
    """The moments of one episode of uniformly random actions."""
    env = mdp.env(STEPS)

    def step(state: jax.Array, key: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        action_key, step_key = jax.random.split(key)
        action = env.actions.sample(action_key, 1)[0]
        following, obs, reward, _ = env.step(step_key, state, action)
        return following, (jnp.asarray(mdp.features)[state, action], obs @ mdp.state_features(), reward)

    keys = jax.random.split(key, STEPS + 1)
    return offjax.moments(*jax.lax.scan(step, env.reset(keys[0])[0], keys[1:])[1])


def coverage(
    mdp: offjax.TabularMDP, blocks: tuple[int, ...], repetitions: int
) -> Iterator[dict[str, object]]:
    @jax.jit
    def dataset(seed: int) -> list[offjax.Moments]:
        episodes = jax.vmap(lambda key: episode(mdp, key))(jax.random.split(jax.random.key(seed), EPISODES))
        return [offjax.mix(episodes, np.eye(count).repeat(EPISODES // count, 1)) for count in blocks]

    def first_value(method: str, m: offjax.Moments) -> jax.Array:
        return METHODS[method](m, mdp.gamma).theta @ mdp.state_features()[0]

    @functools.partial(jax.jit, static_argnums=0)
    def interval(method: str, stacked: offjax.Moments) -> offjax.Interval:
        return offjax.jackknife(functools.partial(first_value, method), stacked)

    found = collections.defaultdict(list)
    for seed in range(repetitions):
        for stacked, method in itertools.product(dataset(seed), METHODS):
            found[method, len(stacked.count)].append(jax.device_get(interval(method, stacked)))
    visits = mdp.start @ sum(np.linalg.matrix_power(mdp.transitions.mean(1), t) for t in range(STEPS))
    population = mdp.moments(np.outer(visits / STEPS, [0.5, 0.5]))
    for (method, count), intervals in found.items():
        _, low, high, _ = np.transpose(intervals)
        targets = {"limit": first_value(method, population).item(), "truth": mdp.values()[0]}
        covered = {name: np.mean((low <= value) & (value <= high)) for name, value in targets.items()}
        yield {"method": method, "blocks": count, **covered}


def measure(
    repetitions: int = 2000,
    blocks: tuple[int, ...] = (5, 10, 20),
    features: tuple[str, ...] = ("dense", "one-hot"),
) -> pd.DataFrame:
    tables = []
    for kind in features:
        mdp = offjax.EXAMPLES["random"](gamma=0.95, dimension=DIMENSIONS[kind], noise=0.5)
        tables.append(pd.DataFrame(coverage(mdp, blocks, repetitions)).assign(features=kind))
    return pd.concat(tables)


def draw(table: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots(1, 2)
    panels = (
        ("limit", "Covers the estimator's own limit", (85, 100)),
        ("truth", "Covers the true value", (-3, 100)),
    )
    for ax, (target, title, span) in zip(axes, panels, strict=True):
        ax.axhspan(93, 97, color="0.9")
        for (kind, method), runs in table.groupby(["features", "method"], sort=False):
            style = f"C{list(METHODS).index(method)}{'o-' if kind == 'dense' else 's--'}"
            ax.plot(runs["blocks"], 100 * runs[target], style, label=f"{method}, {kind}")
        ax.set(
            title=title, xlabel="blocks", ylabel="% of datasets", ylim=span, xticks=table["blocks"].unique()
        )
    axes[0].legend(loc="lower right", fontsize="small")


if __name__ == "__main__":
    harness.main(measure, draw)
