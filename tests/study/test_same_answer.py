"""A sweep over a log and `evaluate` share everything from the features on, so they give one number."""

import json

import numpy as np
import pandas as pd
import pytest
from sweeps import TRAINED, own_code
from typer.testing import CliRunner

import offjax
from offjax.cli import app

BIG = 10**8  # float32 cannot tell such ids apart
OWN = f"""
class Tensor:
    \"\"\"Like PyTorch's when it needs a gradient: NumPy cannot read it until it is detached.\"\"\"
    def __init__(self, values): self.values = values
    def __array__(self, *args, **options): raise RuntimeError("call detach() first")
    def detach(self): return self
    def cpu(self): return self.values

TABLE = np.array([2, 0, 1])
def in_numpy(obs): return TABLE[obs - {BIG}]
def in_jax(obs): return jnp.zeros((len(obs), 3)).at[jnp.arange(len(obs)), obs % 3].set(0.7) + 0.0995
def in_torch(obs): return Tensor(np.eye(3)[np.asarray(obs) - {BIG}] * 0.4 + 0.2)
def with_a_key(obs, key): return jax.random.randint(key, obs.shape, 0, 2)
def phi(obs, action): return np.column_stack([np.ones(len(obs)), obs - {BIG}, action, action == obs - {BIG}])
"""


def both(tmp_path, log, policy, features):
    np.savez(path := tmp_path / "log.npz", **log)
    settings = {"logs": [str(path)], "target": policy, "features": {"own": features}, "ridges": [1e-3]}
    swept = offjax.sweep({"tasks": ["log"], "seeds": 1, "gamma": 0.8} | settings).sel(estimator="lstd")
    options = ["--policy", policy, "--features", features, "--ridge", "1e-3", "--gamma", "0.8", "--json"]
    done = CliRunner().invoke(app, ["evaluate", str(path), *options])
    assert done.exit_code == 0, done.stderr
    return swept.value.item(), json.loads(done.stdout)["value"]


@pytest.mark.parametrize("policy", ["in_numpy", "in_jax", "in_torch", "with_a_key", "uniform"])
def test_each_kind_of_policy(policy, tmp_path):
    state, action = np.random.default_rng(0).integers(3, size=(2, 3000))
    log = {
        "episode": np.arange(3000) // 30,
        "obs": BIG + state,
        "action": action,
        "reward": state + (state == action),
    }
    own = own_code(tmp_path, OWN)
    swept, evaluated = both(tmp_path, log, policy if policy == "uniform" else own + policy, own + "phi")
    assert swept == pytest.approx(evaluated, rel=1e-9)


def test_uniform_keeps_each_action_within_its_own_logged_range(tmp_path):
    action = np.random.default_rng(0).uniform([0, 10], [1, 30], (4000, 2))
    log = {"obs": np.zeros(4000), "action": action, "reward": action[:, 0], "terminated": np.ones(4000)}
    own = own_code(tmp_path, "def phi(obs, action): return np.column_stack([1 + obs, action])")
    swept, evaluated = both(tmp_path, log, "uniform", own + "phi")
    assert swept == pytest.approx(evaluated, rel=1e-9)
    assert swept == pytest.approx(0.5, abs=0.02)


def test_a_run_folder_on_a_log_whose_action_is_one_plain_column(tmp_path):
    offjax.sweep(TRAINED | {"tasks": ["gymnax:Pendulum-v1"], "seeds": 1, "weaker": []}, tmp_path / "run")
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(2000, 3)), rng.uniform(-2, 2, 2000)
    log = {"episode": np.arange(2000) // 20, "obs": obs, "action": action, "reward": obs[:, 0] + action}
    swept, evaluated = both(tmp_path, log, *[f"{tmp_path}/run:gymnax:Pendulum-v1/0"] * 2)
    assert swept == pytest.approx(evaluated, rel=1e-5)


def test_two_logs_with_their_columns_in_another_order_are_matched_by_name(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    frame = pd.DataFrame({"obs_x": x, "obs_y": y, "action": 0, "reward": 3 + x, "terminated": True})
    frame.to_csv(tmp_path / "first.csv", index=False)
    frame[frame.columns[::-1]].to_csv(tmp_path / "second.csv", index=False)
    own = own_code(tmp_path, "def phi(obs, action): return np.column_stack([np.ones(len(obs)), obs[:, 0]])")
    logs = [str(tmp_path / name) for name in ("first.csv", "second.csv")]
    results = offjax.sweep(
        {"tasks": ["t"], "seeds": 1, "logs": logs, "target": "uniform", "features": [own + "phi"]}
    )
    np.testing.assert_allclose(*results.heldout_error.squeeze(), rtol=1e-6)
    assert results.heldout_error.min() < 1e-6


def test_without_intervals_a_logs_ridge_is_still_chosen_on_held_out_rows(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "log.npz",
        obs=rng.normal(size=(60, 5)),
        action=[0] * 60,
        reward=rng.normal(size=60),
        terminated=[1] * 60,
    )
    config = {
        "tasks": ["t"],
        "seeds": 1,
        "logs": [str(tmp_path / "log.npz")],
        "target": "uniform",
        "fourier": {"size": 50},
    }
    with_intervals, without = (offjax.sweep(config | {"intervals": flag}) for flag in (True, False))
    assert without.chosen.equals(with_intervals.chosen)
    assert not without.chosen.sel(ridge=1e-8).any()
    assert without.standard_error.isnull().all()
