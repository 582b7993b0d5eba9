"""The learned models and linear fits on continuous observations, against Gymnasium and closed forms."""

import functools
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from offjax import InputError, evaluate, load_q


def lean(obs):
    return (obs[:, 2] + 0.02 * obs[:, 3] > 0.01).astype(int)


def steady(obs):
    return (obs[:, 3] > 0).astype(int)


@functools.cache
def cartpole(policy, rows, seed):
    env, rng, steps = gymnasium.make("CartPole-v1"), np.random.default_rng(seed), []
    obs, _ = env.reset(seed=seed)
    while len(steps) < rows or not any(steps[-1][4:]):
        action = int(rng.integers(2) if policy is None else policy(obs[None])[0])
        after, reward, ended, cut, _ = env.step(action)
        steps.append((obs, action, reward, after, ended, cut))
        obs = env.reset()[0] if ended or cut else after
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


def mean_return(policy, gamma, horizon=np.inf):
    lengths = np.diff(np.flatnonzero(cartpole(policy, 60_000, 9)["terminated"]), prepend=-1)
    return np.mean([(gamma ** np.arange(min(n, horizon))).sum() for n in lengths])


def mixed(policy):
    own, random = cartpole(policy, 12_000, 0), cartpole(None, 12_000, 1)
    return {name: np.concatenate([own[name], random[name]]) for name in own}


@pytest.mark.parametrize(("gamma", "horizon"), [(0.99, None), (1, None), (1, 40)])
def test_half_target_data_is_ok_and_right(gamma, horizon):
    found = evaluate(mixed(lean), lean, gamma, horizon=horizon)
    assert found.verdict == "ok"
    assert found.value == pytest.approx(mean_return(lean, gamma, horizon or np.inf), rel=0.04)


def test_a_log_of_random_actions_gives_the_value_of_a_controller():
    found = evaluate(cartpole(None, 24_000, 1), lean, 0.95)
    assert "model" in found.method
    assert found.value == pytest.approx(mean_return(lean, 0.95), rel=0.05)


def test_a_path_that_leaves_the_log_is_not_ok():
    found = evaluate(cartpole(None, 12_000, 1), steady)
    assert found.verdict != "ok"
    assert "coverage" in " ".join(found.reasons)
    assert "far from any logged row" in found.departures[0].where


@functools.cache
def drift():
    """x' = x / 2 + a + noise pays 5 - x^2. Half the episodes play a = -x / 4, and half at random."""
    rng, steps = np.random.default_rng(0), []
    x = rng.normal(size=400)
    for step in range(20):
        action = np.where(np.arange(400) % 2, -x / 4, rng.uniform(-1, 1, 400))
        after = x / 2 + action + rng.normal(0, 0.5, 400)
        steps.append((x, action, 5 - x**2, after, x > np.inf, np.full(400, step == 19)))
        x = after
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return {
        name: np.array(column).T.ravel() for name, column in zip(names, zip(*steps, strict=True), strict=True)
    }


@pytest.mark.parametrize("spread", [0, 0.3])
def test_continuous_actions_and_noise_against_the_closed_form(spread):
    rng, t = np.random.default_rng(0), np.arange(400)
    squares = 0.0625**t + (0.25 + spread**2) * (1 - 0.0625**t) / (1 - 0.0625)
    found = evaluate(drift(), lambda x: -x / 4 + spread * rng.normal(size=len(x)), 0.9, starts=[1.0])
    assert found.value == pytest.approx(0.9**t @ (5 - squares), rel=0.01)


def test_the_answer_does_not_depend_on_the_units():
    log = drift()
    moved = log | {name: 1e6 + 1e3 * log[name] for name in ("obs", "next_obs")}
    value = evaluate(moved, lambda x: (1e6 - x) / 4e3, 0.9).value
    assert value == pytest.approx(evaluate(log, lambda x: -x / 4, 0.9).value, rel=1e-4)


@pytest.mark.parametrize("method", ["linear", "model"])
def test_a_reloaded_fit_is_identical_in_a_new_process(tmp_path, method):
    q = evaluate(drift(), lambda x: -x / 4, 0.9, method=method).q
    q.save(tmp_path / "q.npz")
    code = "import offjax, sys; print(offjax.load_q(sys.argv[1])([0.5, -1.0], [0.1, 0.2]).tolist())"
    printed = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "q.npz"], capture_output=True, check=True
    )
    assert printed.stdout.decode().strip() == str(q([0.5, -1.0], [0.1, 0.2]).tolist())


def test_a_fit_on_own_features_needs_them_to_load(tmp_path):
    def quadratic(x, a):
        return np.stack([x**0, x * x, x * a, a * a], 1)

    q = evaluate(drift(), lambda x: -x / 4, 0.9, features=quadratic).q
    q.save(tmp_path / "q.npz")
    assert load_q(tmp_path / "q.npz", quadratic)([1.0], [0.0]) == q([1.0], [0.0])
    with pytest.raises(InputError, match="own features"):
        load_q(tmp_path / "q.npz")


def test_every_method_can_be_forced_and_its_q_agrees_with_its_value():
    truth = 0.9 ** np.arange(400) @ (5 - 0.0625 ** np.arange(400) * (1 - 0.25 / 0.9375) - 0.25 / 0.9375)
    found = evaluate(drift(), lambda x: -x / 4, 0.9, method="doubly-robust")
    assert list(found.estimates) == ["doubly-robust", "returns", "corrected-model", "model", "linear"]
    assert [one.value for one in found.estimates.values()] == pytest.approx([truth] * 5, rel=0.015)
    assert (found.method, found.value) == ("doubly-robust", found.estimates["doubly-robust"].value)
    starts = drift()["obs"][::20]
    assert pickle.loads(pickle.dumps(found)).q(starts, -starts / 4).mean() == pytest.approx(
        found.value, rel=1e-6
    )


def test_a_policy_that_refuses_simulated_observations_still_has_a_value():
    known = set(drift()["obs"]) | set(drift()["next_obs"])

    def lookup(x):
        assert known.issuperset(x)
        return -x / 4

    found = evaluate(drift(), lookup, 0.9)
    assert "simulated observations" in found.estimates["model"].remark
    assert found.value == pytest.approx(46.6, rel=0.015)


def test_text_blanks_and_a_fixed_length_in_the_models():
    rng, rows = np.random.default_rng(0), np.arange(12_000)
    ward, action = rng.choice(["icu", "ward", "home"], 12_000), rng.choice(["fluids", "none"], 12_000)
    log = {"obs_ward": ward, "obs_lab": np.where(rng.random(12_000) < 0.2, np.nan, rng.normal(size=12_000))}
    log |= {
        "action": action,
        "reward": 1.0 + (action == "fluids") * (ward == "icu"),
        "terminated": rows % 12 == 11,
    }
    found = evaluate(log, lambda obs: np.where(obs.obs_ward == "icu", "fluids", "none"), 1)
    assert (found.value, found.verdict) == (pytest.approx(16, rel=0.02), "ok")
    assert "model" in found.method
    last = found.q({"obs_ward": ["icu"] * 2, "obs_lab": [0.0, np.nan]}, ["fluids", "none"], step=11)
    assert last == pytest.approx([2, 1], abs=0.3)
