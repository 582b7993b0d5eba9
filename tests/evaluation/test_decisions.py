"""One-step logs: confounding, propensities, rare outcomes, very many actions, tolerances and rankings."""

import tracemalloc

import numpy as np
import pytest

from offjax import evaluate


def always(action):
    return lambda obs: np.full(len(obs), action)


def bandit(obs, action, reward, **columns):
    return {"obs": obs, "action": action, "reward": 1.0 * reward, "done": np.ones(len(action))} | columns


def test_a_logger_that_treats_the_sick_does_not_reverse_a_ranking():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(12_000, 12))
    sick = abs(obs[:, 5]) > 1
    action = 1 * (rng.random(len(obs)) < np.where(sick, 0.8, 0.2))
    log = bandit(obs, action, rng.random(len(obs)) < 0.9 - 0.5 * sick + 0.2 * sick * action)
    assert log["reward"][action == 1].mean() < log["reward"][action == 0].mean()
    ranking = evaluate(log, {"treat": always(1), "wait": always(0)})
    (difference,) = ranking.differences
    assert (difference.better, difference.verdict) == ("treat", "ok")
    assert difference.interval[0] < 0.2 * sick.mean() < difference.interval[1]
    assert ranking["wait"].value == pytest.approx(0.9 - 0.5 * sick.mean(), abs=0.025)


def test_a_stochastic_target_is_not_flattened():
    rng = np.random.default_rng(0)
    obs, weights, action = rng.normal(size=(6000, 12)), rng.normal(size=(12, 4)), rng.integers(4, size=6000)
    log = bandit(obs, action, action == (obs @ weights).argmax(1))
    found = evaluate(log, lambda obs: 0.6 * np.eye(4)[(obs @ weights).argmax(1)] + 0.1)
    assert (found.value, found.verdict) == (pytest.approx(0.7, abs=0.01), "ok")


def acting_only_below(edge):
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(6000, 12))
    action = (obs[:, 0] < edge) * rng.integers(2, size=6000)
    return bandit(obs, action, 1 + action)


def test_a_logger_that_never_acts_so_in_a_region_is_not_ok():
    found = evaluate(acting_only_below(0.8), always(1))
    assert (found.uncovered, found.verdict) == (pytest.approx(0.21, abs=0.04), "doubtful")


def test_a_model_cannot_stand_in_where_the_weights_show_no_coverage():
    found = evaluate(acting_only_below(-0.5), always(1))
    assert (found.verdict, found.estimates["model"].value) == ("unusable", None)


def test_logged_propensities_show_a_confounder_that_the_observation_lacks():
    rng = np.random.default_rng(0)
    weekend = rng.random(20_000) < 0.5
    chance = np.where(weekend, 0.8, 0.2)
    action = 1 * (rng.random(20_000) < chance)
    log = bandit(
        rng.integers(3, size=20_000), action, 1 + weekend, pscore=np.where(action, chance, 1 - chance)
    )
    found = evaluate(log, always(1))
    assert (found.value, found.method) == (pytest.approx(1.5, rel=0.02), "doubly-robust")
    assert found.estimates["table"].value == pytest.approx(1.8, rel=0.02)
    forced = evaluate(log, always(1), method="table")
    assert forced.verdict == "doubtful"
    assert forced.interval[0] < 1.5


def test_a_rare_loss_seen_only_under_another_action_widens_the_interval():
    action = np.arange(2000) % 2
    reward = np.where(np.arange(2000) == 10, -500, 1.2)
    found = evaluate(bandit(0 * action, action, reward), always(1))
    assert (found.value, found.verdict) == (pytest.approx(1.2), "doubtful")
    assert found.interval[0] < 1.2 - 500 / 1000


def test_probabilities_for_arms_that_may_count_from_one_are_doubted():
    action = np.arange(400) % 3 + 1
    found = evaluate(bandit(0 * action, action, action), lambda obs: np.tile([0, 1, 0, 0], (len(obs), 1)))
    assert found.verdict == "doubtful"
    assert "count from 1" in found.reasons[0]


@pytest.mark.parametrize("scattered", [False, True])
def test_memory_does_not_grow_with_the_number_of_actions(scattered):
    rng = np.random.default_rng(0)
    worth, taken = rng.uniform(1, 3, 6000), rng.integers(6000, size=120_000)
    ids, good = np.arange(6000) * (1 + 6 * scattered), worth > 2.5

    def policy(obs):
        return rng.choice(ids[good], len(obs)) if scattered else np.tile(good / good.sum(), (len(obs), 1))

    tracemalloc.start()
    found = evaluate(bandit(0 * taken, ids[taken], worth[taken]), policy)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.value, found.verdict) == (pytest.approx(worth[good].mean(), rel=1e-3), "ok")
    assert peak < 150e6


def coins(rows, gap):
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=rows)
    return bandit(0 * action, action, rng.random(rows) < 0.8 + gap * action)


def test_an_absolute_tolerance_does_not_move_with_the_rewards():
    log = coins(400, 0)
    moved = log | {"reward": log["reward"] + 10}
    assert [evaluate(one, always(0)).verdict for one in (log, moved)] == ["doubtful", "ok"]
    for tolerance, verdict in ((0.02, "doubtful"), (0.1, "ok")):
        assert {evaluate(one, always(0), tolerance=tolerance).verdict for one in (log, moved)} == {verdict}


def test_two_ok_values_do_not_make_an_ok_difference():
    policies = {"old": always(0), "new": always(1)}
    ranking = evaluate(coins(4000, 0), policies)
    assert [one.verdict for one in ranking.evaluations.values()] == ["ok", "ok"]
    assert ranking.differences[0].verdict == "doubtful"
    assert "equal to within" in evaluate(coins(4000, 0), policies, tolerance=0.08).differences[0].reasons[0]
    assert evaluate(coins(4000, 0.08), policies).differences[0][::4] == ("new", "ok")
