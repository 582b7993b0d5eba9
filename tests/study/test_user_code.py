import runpy

import numpy as np
import pytest
from sweeps import EXAMPLES, SUPPLIED, thermostat_value

import offjax

OWN = """
import jax.numpy as jnp, offjax
def wide(obs): return jnp.zeros((len(obs), 3))
def unnormalised(obs): return jnp.ones((len(obs), 2))
def five(obs): return jnp.full(len(obs), 5)
def words(obs): return "left"
def flat(obs, action): return obs[:, :, None]
def holes(obs, action): return obs * jnp.nan
def one_argument(obs): return obs
def no_env(): return 3
short = offjax.Env(lambda k: (0.0, jnp.zeros(1)), lambda k, s, a: (s, jnp.zeros(1), 0.0), offjax.Box(1), 5)
"""
CARTPOLE = {"tasks": ["cartpole"], "env": "cartpole", "features": ["fourier"]}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"target": "own.py:wide"}, r"expected actions of shape \(67, 1\).*got float32\[67, 3\]"),
        ({"target": "own.py:words"}, "expected an array of numbers, but got str"),
        (CARTPOLE | {"target": "own.py:unnormalised"}, "sum to 1"),
        (CARTPOLE | {"target": "uniform", "behaviours": ["own.py:five"]}, "actions 0 to 1.*from 5 to 5"),
        ({"features": ["own.py:flat"]}, r"expected shape \(67, d\).*got float32\[67, 1, 1\]"),
        ({"features": ["own.py:holes"]}, "NaN"),
        ({"features": ["own.py:one_argument"]}, "takes 1 positional argument"),
        ({"features": ["own.py:falt"]}, "did you mean 'flat'"),
        ({"features": ["gone.py:flat"]}, "no file"),
        ({"features": ["neural"]}, "trains no network"),
        ({"env": "own.py:no_env"}, "expected an offjax.Env.*got int"),
        ({"env": "own.py:short"}, r"expected step to give \(state, obs, reward, terminated\)"),
        ({"behaviours": {"target": "uniform"}}, "'target' is taken"),
    ],
)
def test_a_wrong_function_is_refused_before_any_work(setting, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    with pytest.raises(offjax.InputError, match=message):
        offjax.sweep(SUPPLIED | setting, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def example(name):
    return runpy.run_path(str(EXAMPLES / name))["main"]


def test_own_environment_and_flax_features(tmp_path):
    results = offjax.sweep(EXAMPLES / "thermostat.toml", tmp_path).squeeze()
    assert results.dataset.values.tolist() == [
        "target",
        "random-1",
        "gaussian-0.1",
        "gaussian-0.5",
        "jittery",
    ]
    assert not list(tmp_path.glob("checkpoints/*/*/train*"))
    best = results.sel(ridge=1e-6, size=40_000, seed=0)
    obs = np.load(next(tmp_path.glob("checkpoints/*/seed-0/truth-*")))["obs"][:, 0]
    for gamma in (0.9, 0.5):
        exact = thermostat_value(obs, gamma).mean()
        np.testing.assert_allclose(best.value.sel(gamma=gamma, features="quadratic"), exact, rtol=0.03)
        np.testing.assert_allclose(best.value.sel(gamma=gamma, features="encoder"), exact, rtol=0.15)
    noise = results.standard_error.sel(features="quadratic").mean(
        ["dataset", "seed", "gamma", "ridge", "estimator"]
    )
    assert noise.sel(size=8000) > noise.sel(size=40_000)


def test_a_sweep_over_logs_has_no_error_and_flags_the_log_that_cannot_answer(tmp_path):
    results = example("sweep_over_logs.py")(tmp_path).squeeze().sel(features="quadratic", estimator="lstd")
    starts = np.load(tmp_path / "exploring.npz")["obs"][::25]
    good, bad = (results.sel(dataset=name) for name in ("exploring", "rigid"))
    assert good.value_low < thermostat_value(starts, 0.9).mean() < good.value_high
    assert good.leak < 1e-8 < bad.leak
    assert results.rmse.isnull().all()


def test_a_log_whose_actions_do_not_count_from_zero_and_whose_ends_are_a_guess(tmp_path, caplog):
    action = np.arange(600) % 3 + 2
    np.savez(
        tmp_path / "log.npz", obs=0 * action, action=action, reward=action, done=np.arange(600) % 30 == 29
    )
    settings = {"target": "uniform", "logs": [str(tmp_path / "log.npz")], "fourier": {"size": 8}}
    results = offjax.sweep(settings | {"tasks": ["log"], "seeds": 1, "ridges": [0], "gamma": 0.5})
    np.testing.assert_allclose(results.value, 3 / (1 - 0.5), rtol=1e-4)
    assert "time limits" in caplog.text


def test_the_kernels_inside_a_training_loop():
    gains, values = example("inside_training_loop.py")()
    np.testing.assert_allclose(gains, 0.9, atol=1e-3)
    np.testing.assert_allclose(values[:, -1], thermostat_value(0, 0.9), rtol=0.08)


def test_features_learned_through_lstd():
    before, after = example("learn_features.py")()
    assert after < before / 10
