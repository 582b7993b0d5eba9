import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sweeps import SUPPLIED, THERMOSTAT, TRAINED, own_code, stored, stored_moments, thermostat_value

import offjax
from offjax.study.policy_stats import weaker_snapshots


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    config = TRAINED | {
        "features": ["neural", "fourier"],
        "fourier": {"size": 12},
        "subsets": 2,
        "epsilons": [0.5],
    }
    return folder, offjax.sweep(config, folder)


def test_the_run_folder(run):
    folder, results = run
    assert {"config.toml", "report.html", "figures", "run.json"} <= {path.name for path in folder.iterdir()}
    xr.testing.assert_identical(offjax.load_results(folder), results)
    cells = pd.read_csv(folder / "results.csv")
    assert len(cells) == results.rmse.size == 2 * 2 * 4 * 2 * 2
    assert set(cells.dataset) == {"target", "random-1", "weaker-1", "epsilon-0.5"}
    assert (
        cells[["task", "features", "seed", "ridge", "status", "spectral_radius", "sigma_min"]]
        .notna()
        .all(axis=None)
    )
    assert (
        results.rows.sel(dataset=["target", "random-1"]).mean(["features", "seed", "ridge"]) == [2000, 4000]
    ).all()


@pytest.mark.parametrize("features", ["neural", "fourier"])
def test_a_cell_equals_numpy_on_the_stored_moments_with_the_loaded_functions(run, features):
    folder, results = run
    names = [f"moments-{name}-{features}-*" for name in ("target", "random-part-1", "random-part-2")]
    parts, sums = (
        [stored(folder, name) for name in names],
        [vars(stored_moments(folder, name)) for name in names],
    )
    policy, phi = offjax.load_policy(folder), offjax.load_features(folder, features)
    np.testing.assert_array_equal(policy(parts[0]["sample_obs"]), parts[0]["sample_action"])
    np.testing.assert_allclose(
        phi(parts[1]["sample_obs"], parts[1]["sample_action"]), parts[1]["sample_features"], atol=1e-5
    )

    truth = stored(folder, "truth-*")
    states = np.asarray(phi(truth["obs"], policy(truth["obs"])), float)
    values = truth["rewards"][0] @ 0.8 ** np.arange(truth["rewards"].shape[-1])

    def estimates(blocks):
        cov, cross, b, n = (
            sum(p[name][blocks].sum(0) for p in sums) for name in ("cov", "cross", "reward", "count")
        )
        return states @ np.linalg.solve((cov - 0.8 * cross) / n + 1e-2 * np.eye(len(b)), b / n)

    cell = results.sel(
        task="cartpole", features=features, dataset="random-1", seed=0, ridge=1e-2, estimator="lstd"
    )
    assert cell.rmse.item() == pytest.approx(
        np.sqrt(np.mean((estimates(np.arange(10)) - values) ** 2)), rel=1e-4
    )
    left_out = [estimates(np.arange(10) != j).mean() for j in range(10)]
    assert cell.standard_error.item() == pytest.approx(3 * np.std(left_out), rel=1e-3)


def test_truth_is_the_return_of_the_loaded_policy_in_gymnasium(run):
    import gymnasium

    folder, results = run
    env, policy = gymnasium.make("CartPole-v1").unwrapped, offjax.load_policy(folder, "cartpole", 1)
    for obs, value in zip(stored(folder, "truth-*", 1)["obs"], results.true_value[0, 1].values, strict=True):
        env.reset(seed=0)
        env.state, total, ended = obs.astype(float), 0.0, False
        for step in range(60):
            obs, reward, ended, *_ = env.step(int(policy(obs[None])[0]))
            total += 0.8**step * reward
            if ended:
                break
        assert value == pytest.approx(total, abs=1e-3)


def test_seeds_differ_and_need_no_company(run):
    folder, results = run
    assert not np.array_equal(
        *(stored(folder, "moments-random-part-1-neural*", s)["sample_obs"] for s in (0, 1))
    )
    with jax.enable_x64(True):
        alone = offjax.sweep(TRAINED | {"seeds": [1]}, progress=False)
    xr.testing.assert_allclose(
        alone.rmse, results.rmse.sel(seed=[1], features=["neural"], dataset=alone.dataset)
    )


def test_the_oracle_has_the_least_mean_error(run):
    mean = run[1].rmse.mean("seed")
    xr.testing.assert_allclose(run[1].rmse.where(run[1].oracle).sum("ridge").mean("seed"), mean.min("ridge"))
    assert (run[1].chosen.sum("ridge") == 1).all()


def test_weaker_snapshots_are_distinct_and_near():
    returns = np.array([[0], [48], [52], [95], [100], [0]])
    assert weaker_snapshots(returns, [0.9, 0.55, 0.5]) == [3, 2, 1]


def test_a_stochastic_target_has_averaged_truth(tmp_path):
    results = offjax.sweep(SUPPLIED | {"target": f"{THERMOSTAT}:jittery"}, tmp_path).squeeze()
    exact = thermostat_value(stored(tmp_path, "truth-*")["obs"][:, 0], 0.8, action_noise=0.3)
    scores = (results.true_value.values - exact) / results.true_value_error.values
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.5
    np.testing.assert_allclose(results.value, exact.mean(), rtol=0.03)


def test_probabilities_from_numpy_ends_and_broken_rows(tmp_path):
    (tmp_path / "own.py").write_text("""
import jax, jax.numpy as jnp, numpy as np, offjax

def step(key, state, action):
    reward = jnp.where(jax.random.uniform(key) < 0.002, jnp.nan, 1.0)
    return state, jnp.ones(1), reward, action == 1

env = offjax.Env(lambda key: (jnp.zeros(()), jnp.ones(1)), step, offjax.Discrete(2), limit=2)
def coin(obs): return np.asarray(obs) * [0.75, 0.25] * 0.995
def table(obs, action): return jax.nn.one_hot(action, 2)
""")
    own = {
        "env": f"{tmp_path}/own.py:env",
        "target": f"{tmp_path}/own.py:coin",
        "features": [f"{tmp_path}/own.py:table"],
    }
    results = offjax.sweep(SUPPLIED | own).squeeze()
    np.testing.assert_allclose(results.value, 1 / (1 - 0.8 * 0.75), rtol=1e-4)
    assert results.true_value.mean() == pytest.approx(2.5, rel=0.03)
    assert results.late_end_share > 0.4
    assert 60 < results.dropped_rows < 140
    assert results.rows.sel(dataset="random-1") == 50_000 - results.dropped_rows


def test_tabular_tasks_fail_as_the_theory_says():
    tasks = ["tabular:perdomo-4-2-1", "tabular:amortila-jiang-xie"]
    results = offjax.sweep(
        {"tasks": tasks, "seeds": 1, "gamma": 0.9, "ridges": [0], "ratios": [], "rows": 20_000}
    )
    results = results.squeeze()
    assert results.status.values.tolist() == [["diverged", "ok"], ["ok", "singular"]]
    assert results.spectral_radius[0] == pytest.approx(99 / 65, rel=0.01)
    assert results.rmse[0, 1] < 1e-9


def test_the_data_shows_an_end_that_comes_after_the_limit(tmp_path):
    own = own_code(
        tmp_path,
        """
def step(key, n, action): return n + 1, jnp.array([n + 1.0]), jnp.float32(1), n == 7
walk = offjax.Env(lambda key: (jnp.int32(0), jnp.zeros(1)), step, offjax.Discrete(1), 5, deterministic=True)
timed = offjax.Env(walk.reset, step, offjax.Discrete(1), 5, deterministic=True, observes_clock=True)
def table(obs, action): return jax.nn.one_hot(obs[:, 0].astype(int), 9)
""",
    )
    tasks = {"tasks": ["walk", "timed"], "task": {name: {"env": own + name} for name in ("walk", "timed")}}
    results = offjax.sweep(
        SUPPLIED | tasks | {"target": "uniform", "features": [own + "table"], "ridges": [0]}
    )
    assert results.rmse.max() < 1e-3
    longest = results.true_value.max("state").squeeze()
    np.testing.assert_allclose(longest, [5 * (1 - 0.8**8), 5 * (1 - 0.8**5)], rtol=1e-5)


def test_a_value_that_the_rewards_cannot_give_is_not_ok(tmp_path):
    """Features 1 then 1.2, with the second never left in the data, give 1 / (1 - 0.8 * 1.2) = 25 > 5."""
    np.savez(
        tmp_path / "log.npz",
        obs=[0] * 20,
        action=[0] * 20,
        reward=[1.0] * 20,
        next_obs=[1] * 20,
        truncated=[1] * 20,
        terminated=[0] * 20,
    )
    own = own_code(tmp_path, "def phi(obs, action): return 1 + 0.2 * obs")
    config = {
        "tasks": ["t"],
        "logs": [str(tmp_path / "log.npz")],
        "target": "uniform",
        "features": [own + "phi"],
    }
    results = (
        offjax.sweep(config | {"seeds": 1, "gamma": 0.8, "ridges": [1, 0]}).sel(estimator="lstd").squeeze()
    )
    assert results.value.sel(ridge=0) == pytest.approx(25)
    assert results.status.values.tolist() == ["ok", "out of range"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"env": "void"}, "NaN or infinity in every rollout"),
        ({"target": "strays"}, "action outside 0 to 1"),
        ({"target": "improper"}, "probabilities that do not sum to 1"),
        ({"features": "fragile"}, "own.py:fragile failed on the batch .* ValueError: too far"),
    ],
)
def test_what_goes_wrong_away_from_the_start_fails_the_task_by_name(setting, message, tmp_path):
    own = own_code(
        tmp_path,
        """
def line(reward):
    step = lambda key, x, action: (x + 1, x + 1, reward, False)
    return offjax.Env(lambda key: (jnp.zeros(1),) * 2, step, offjax.Discrete(2), 5)
sound, void = line(1.0), line(jnp.nan)
def first(obs): return jnp.zeros(len(obs), int)
def strays(obs): return obs[:, 0].astype(int)
def improper(obs): return jnp.hstack([obs + 0.5, obs + 0.5])
def plain(obs, action): return obs
def fragile(obs, action):
    if np.asarray(obs).max() > 3: raise ValueError("too far")
    return obs
""",
    )
    specs = {
        key: own + name
        for key, name in ({"env": "sound", "target": "first", "features": "plain"} | setting).items()
    }
    with pytest.raises(offjax.TasksFailedError, match=message):
        offjax.sweep(SUPPLIED | specs | {"rows": 2000, "truth": {"states": 4, "rollouts": 2}})


def test_numpy_noise_is_drawn_afresh_and_averaged_in_the_truth(tmp_path):
    own = own_code(
        tmp_path,
        "rng = np.random.default_rng()\ndef act(obs): return -0.2 * obs + 0.3 * rng.normal(size=obs.shape)",
    )
    results = offjax.sweep(
        SUPPLIED | {"target": own + "act", "truth": {"states": 30}}, tmp_path / "run"
    ).squeeze()
    exact = thermostat_value(stored(tmp_path / "run", "truth-*")["obs"][:, 0], 0.8, action_noise=0.3)
    assert results.true_value_error.min() > 0
    np.testing.assert_allclose([results.true_value.mean(), results.value.mean()], exact.mean(), rtol=0.1)
    again = offjax.sweep(tmp_path / "run" / "config.toml", tmp_path / "run").squeeze()
    xr.testing.assert_equal(again.value, results.value)
