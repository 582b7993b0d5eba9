import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from offjax.study.facts import weaker_snapshots
from sweeps import SUPPLIED, THERMOSTAT, TRAINED, thermostat_value

import offjax
from offjax.study.runtime import devices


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


def stored(folder, pattern, seed=0):
    (path,) = folder.glob(f"checkpoints/*/seed-{seed}/{pattern}")
    return dict(np.load(path))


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
    parts = [
        stored(folder, f"moments-{name}-{features}-*")
        for name in ("target", "random-part-1", "random-part-2")
    ]
    policy, phi = offjax.load_policy(folder), offjax.load_features(folder, features)
    np.testing.assert_array_equal(policy(parts[0]["sample_obs"]), parts[0]["sample_action"])
    np.testing.assert_allclose(
        phi(parts[1]["sample_obs"], parts[1]["sample_action"]), parts[1]["sample"], atol=1e-5
    )

    truth = stored(folder, "truth-*")
    states = np.asarray(phi(truth["obs"], policy(truth["obs"])), float)
    values = truth["rewards"][0] @ 0.8 ** np.arange(truth["rewards"].shape[-1])

    def estimates(blocks):
        cov, cross, b, n = (
            sum(p[name][blocks].sum(0) for p in parts) for name in ("cov", "cross", "reward", "count")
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
def coin(obs): return np.asarray(obs) * [0.75, 0.25]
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


def test_the_float32_path_agrees_and_lowers_for_a_tpu_without_float64(run, monkeypatch):
    calls, spread = {}, devices.Devices.spread

    def recording(self, job, **options):
        program = spread(self, job, **options)

        def call(*args):
            calls[program] = jax.tree.map(lambda a: jax.ShapeDtypeStruct(np.shape(a), a.dtype), args), job
            return program(*args)

        return call

    monkeypatch.setattr(devices.Devices, "spread", recording)
    whitened = offjax.sweep(offjax.load_config(run[0] / "config.toml", {"precision": "whitened"}))
    xr.testing.assert_allclose(whitened.value, run[1].value, rtol=1e-3)

    on_device = {program: args for program, (args, job) in calls.items() if hasattr(job, "__name__")}
    assert len(calls) - len(on_device) == 1  # the solves, which run on the host
    assert {"train", "_roll_job", "sum_whitened"} <= {program.__name__ for program in on_device}
    for program, args in on_device.items():
        assert "f64" not in jax.export.export(program, platforms=["tpu"])(*args).mlir_module()


def test_the_batches_of_an_accelerator_give_the_same_results(run, monkeypatch):
    monkeypatch.setattr(devices.Devices, "on_cpu", False)
    monkeypatch.setattr(devices.Devices, "fast_float64", True)
    batched = offjax.sweep(run[0] / "config.toml")
    xr.testing.assert_allclose(batched.value, run[1].value, rtol=1e-3)
