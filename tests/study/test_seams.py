"""A new simulator or feature map is one module and one line in a registry."""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

import offjax
from offjax.envs import registry
from offjax.envs.lanes import Lanes, transitions
from offjax.features.registry import FEATURE_MAPS


class HostCountdown:
    """Stateful copies on the host. Each counts down from 3 and pays 1 a step; action 1 may pay 1 more."""

    actions, limit, deterministic = offjax.Discrete(2), 5, False

    def __init__(self):
        self.pools = {}

    def start(self, keys):
        def on_host(keys):
            counts = np.full(len(keys), 3, np.float32)
            self.pools[id(counts)] = counts
            return np.array([id(counts)]).view(np.int32), counts[:, None].copy()

        like = jnp.zeros(2, jnp.int32), jnp.zeros((len(keys), 1))
        return Lanes(*io_callback(on_host, like, jax.random.key_data(keys)), jnp.zeros(len(keys), jnp.int32))

    def step(self, keys, lanes, action, cut_at):
        def on_host(pool, keys, action):
            counts = self.pools[np.array(pool).view(np.int64).item()]
            counts -= 1
            reached = counts[:, None].copy()
            counts[counts == 0] = 3
            return (
                reached,
                counts[:, None].copy(),
                np.float32(1 + np.asarray(action) * (np.asarray(keys)[:, 0] % 2)),
            )

        like = lanes.obs, lanes.obs, lanes.obs[:, 0]
        reached, obs, reward = io_callback(on_host, like, lanes.state, jax.random.key_data(keys), action)
        moved = Lanes(lanes.state, reached, lanes.episode_step + 1)
        rows = transitions(lanes, action, reward, moved, reached[:, 0] == 0, cut_at)
        return Lanes(lanes.state, obs, jnp.where(rows.ended, 0, moved.episode_step)), rows


class Table:
    size = 8

    def fit(self, rng, inputs):
        return inputs.sample.obs.max()

    def apply(self, top, obs, action):
        return jax.nn.one_hot(2 * (top - obs[:, 0]).astype(int) + action, self.size)


def test_a_stateful_host_simulator_and_a_fitted_feature_map(monkeypatch):
    monkeypatch.setitem(sys.modules, "countdown", SimpleNamespace(make=lambda name, physics: HostCountdown()))
    monkeypatch.setitem(registry.FAMILIES, "host", registry.Family("countdown", ()))
    monkeypatch.setitem(FEATURE_MAPS, "table", lambda setup: Table())
    train = {"steps": 300, "hidden": [16], "lookahead": 1, "learning_rate": 1e-2, "snapshots": 2}
    config = {
        "tasks": ["host:countdown"],
        "features": ["table"],
        "seeds": 1,
        "gamma": 0.5,
        "rows": 8000,
        "ratios": [1],
    }
    results = offjax.sweep(
        config | {"ridges": [0], "train": train, "truth": {"states": 20, "episodes": 200}}
    ).squeeze()
    assert abs(results.policy_return.sel(policy="target") - 4.5) < 0.2
    nearest = np.abs(results.true_value.values[:, None] - 1.5 * np.array([1, 1.5, 1.75])).min(1)
    assert (nearest < 4 * results.true_value_error.values).all()
    assert results.rmse.max() < 0.2
