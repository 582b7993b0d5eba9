"""Logs small enough to solve by hand, each for one kind of fault."""

import numpy as np
import pytest

from offjax import evaluate


def log_of(*rows):
    """Rows of (obs, action, reward, next_obs, end), where end is "", "end" or "cut"."""
    obs, action, reward, next_obs, end = map(np.array, zip(*rows, strict=True))
    columns = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs}
    return columns | {"terminated": end == "end", "truncated": end == "cut"}


def first_action(obs):
    return np.zeros(len(obs), int)


def test_the_next_action_is_taken_at_the_next_state():
    log = log_of((0, 0, 0, 1, ""), (1, 0, 0, 2, "end"), (0, 0, 0, 1, ""), (1, 1, 1, 2, "end"))
    found = evaluate(log, lambda obs: obs, 0.9)
    assert found.value == pytest.approx(0.9)
    np.testing.assert_allclose(found.q([0, 1, 1, 0], [0, 0, 1, 1]), [0.9, 0, 1, np.nan])


@pytest.mark.parametrize("features", ["one-hot", "fourier"])
@pytest.mark.parametrize("policy", [first_action, "logged"])
@pytest.mark.parametrize(("gamma", "horizon", "value"), [(0.9, None, 10), (0.9, 5, 4.0951), (1, 8, 8)])
def test_a_time_limit_is_not_an_end(features, policy, gamma, horizon, value):
    log = log_of(*[(0, 0, 1, 0, "")] * 4, (0, 0, 1, 0, "cut"))
    found = evaluate(log, policy, gamma, horizon=horizon, features=features, ridge=0)
    assert found.value == pytest.approx(value)
    assert (found.interval, found.verdict) == (None, "doubtful")


@pytest.mark.parametrize("without", ["", "next_obs"])
def test_the_next_state_is_not_taken_from_the_next_episode(without):
    log = log_of((0, 0, 1, 0, ""), (0, 0, 1, 0, "cut"), (1, 0, 100, 1, "end"))
    log.pop(without, None)
    assert evaluate(log, first_action, 0.9, starts=[0]).value == pytest.approx(10)


@pytest.mark.parametrize(("gamma", "value"), [(0.9, 1.855), (1, 2)])
def test_episodes_of_unequal_length_count_equally(gamma, value):
    log = log_of((0, 0, 1, 9, "end"), (1, 0, 1, 2, ""), (2, 0, 1, 3, ""), (3, 0, 1, 9, "end"))
    assert evaluate(log, first_action, gamma).value == pytest.approx(value)


@pytest.mark.parametrize("play", [25, 25.0])
def test_whole_float_actions_are_not_ids(play):
    log = log_of(*[(0, a, a / 10, 0, "end") for a in (20.0, 30.0, 40.0)])
    found = evaluate(
        log, lambda obs: np.full(len(obs), play), 0.9, features=lambda _, a: np.stack([a**0, a], 1), ridge=0
    )
    assert found.value == pytest.approx(2.5)


@pytest.mark.parametrize("features", ["auto", "fourier", lambda _, action: np.eye(4)[action]])
def test_an_action_never_logged_has_no_value(features):
    log = log_of(*[(0, a, a, 0, "end") for a in (0, 2, 3)] * 10)
    found = evaluate(log, lambda obs: np.ones(len(obs), int), 0.9, features=features)
    assert (found.value, found.interval, found.verdict, found.q) == (None, None, "unusable", None)
    assert "coverage" in found.reasons[0]


@pytest.mark.parametrize(
    ("gamma", "horizon", "words"),
    [(0.9, None, ["-1.25", "impossible", "radius 1.8"]), (0.9, 100, ["diverged"]), (0.5, None, ["singular"])],
)
def test_divergence_is_never_silent(gamma, horizon, words):
    log = log_of((1.0, 0, 1, 2.0, "cut"))
    found = evaluate(log, first_action, gamma, horizon=horizon, features=lambda obs, _: obs, ridge=0)
    assert (found.value, found.verdict) == (None, "unusable")
    assert all(word in " ".join(found.reasons) for word in words)


@pytest.mark.parametrize("features", ["one-hot", "fourier"])
def test_gamma_one_without_an_end_has_no_value(features):
    found = evaluate(log_of((0, 0, 1, 0, "cut")), first_action, 1, features=features)
    assert found.verdict == "unusable"
    assert "horizon" in found.reasons[0]


def test_many_tiny_episodes():
    n = 600_000
    log = {
        "obs": np.zeros(n, int),
        "action": np.zeros(n, int),
        "reward": np.arange(n) % 2,
        "done": np.ones(n),
    }
    found = evaluate(log, first_action, 0.9)
    assert (found.value, found.verdict) == (pytest.approx(0.5), "ok")
    assert np.ptp(found.interval) / 2 == pytest.approx(2.09 * 0.5 / n**0.5, rel=0.4)


@pytest.mark.parametrize(("missing", "verdict"), [(0.002, "ok"), (0.01, "doubtful"), (0.2, "unusable")])
def test_missing_coverage_adds_up_along_the_path(missing, verdict):
    log = log_of(*[(0, 0, 1, 0, "cut")] * 20)
    found = evaluate(log, lambda obs: np.tile([1 - missing, missing], (len(obs), 1)), 0.9)
    assert (found.uncovered, found.verdict) == (pytest.approx(missing / (1 - 0.9 * (1 - missing))), verdict)
    assert any("coverage" in reason for reason in found.reasons)
    assert "never logged" in found.departures[0].where
    if found.interval:
        if_it_quits = (1 - missing) / (1 - 0.9 * (1 - missing))
        assert found.interval[0] <= if_it_quits + 1e-9


def test_a_one_hot_ridge_is_lstd_on_one_hot_features():
    rows = (0, 0, 1, 1, ""), (1, 0, 2, 0, ""), (0, 1, 0, 0, ""), (0, 0, 1, 1, ""), (1, 1, 3, 0, "end")
    log, options = log_of(*rows * 20), {"gamma": 0.9, "ridge": 0.05}
    table = evaluate(log, "uniform", features="one-hot", **options)
    dense = evaluate(log, "uniform", features=lambda obs, action: np.eye(4)[2 * obs + action], **options)
    assert table.value == pytest.approx(dense.value)
    assert table.q([0, 0], [0, 1]).mean() == pytest.approx(table.value)


def test_a_state_never_continued_from_takes_the_rest_of_the_path():
    log = log_of(*[(0, 0, 1, 1, ""), (1, 0, 1, 2, "cut")] * 20)
    assert evaluate(log, first_action, 0.9).uncovered == pytest.approx(0.81)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool])
def test_own_features_of_any_type_pass_through_terminations(dtype):
    log = log_of(*[(0, 0, 1, 1, ""), (1, 0, 1, 2, "end")] * 20)
    found = evaluate(log, first_action, 0.9, features=lambda obs, _: np.eye(3, dtype=dtype)[obs], ridge=0)
    assert (found.value, found.uncovered, found.verdict) == (pytest.approx(1.9), 0, "ok")


def test_a_ridge_that_shrinks_the_value_is_not_ok():
    log = log_of(*[(0, 0, 1, 0, ""), (0, 0, 1, 0, "cut")] * 20)
    assert evaluate(log, first_action, 0.9, ridge=1e-4).verdict == "ok"
    found = evaluate(log, first_action, 0.9, ridge=0.1)
    assert (found.value, found.verdict) == (pytest.approx(5), "doubtful")
    assert "ridge" in found.reasons[0]
