"""Discrete logs against dense NumPy and the true MDP."""

import jax
import numpy as np
import pytest

from offjax import InputError, evaluate

GAMMA = 0.9


def random_log(seed, states=6, actions=3, episodes=200, steps=10):
    """The MDP depends only on its size, and the log on the seed."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    successors, reward = world.integers(states, size=(states, actions, 3)), world.random((states, actions))
    path, action = [np.zeros(episodes, int)], rng.integers(actions, size=(steps, episodes))
    for taken in action:
        path.append(successors[path[-1], taken, rng.integers(3, size=episodes)])
    obs, next_obs, action = np.array(path[:-1]).T.ravel(), np.array(path[1:]).T.ravel(), action.T.ravel()
    log = {"obs": obs, "action": action, "next_obs": next_obs, "terminated": obs < 0}
    log |= {
        "reward": reward[obs, action] + rng.normal(0, 0.5, len(obs)),
        "episode": np.arange(len(obs)) // steps,
    }
    return log, np.eye(states)[successors].mean(2), reward


def counted(log, states, actions):
    moves, reward = np.zeros((states, actions, states)), np.zeros((states, actions))
    np.add.at(moves, (log["obs"], log["action"], log["next_obs"]), 1)
    np.add.at(reward, (log["obs"], log["action"]), log["reward"])
    visits = moves.sum(2)
    return moves / np.maximum(visits, 1)[..., None], reward / np.maximum(visits, 1), visits


def values(moves, reward, table, horizon=None):
    step = GAMMA * np.einsum("sa,sat->st", table, moves)
    endless = np.linalg.solve(np.eye(len(step)) - step, (table * reward).sum(1))
    return endless - (np.linalg.matrix_power(step, horizon) @ endless if horizon else 0)


TABLE = np.random.default_rng(1).dirichlet(np.ones(3), 6)


@pytest.mark.parametrize("horizon", [None, 1, 7])
def test_the_value_and_q_are_those_of_the_counted_mdp(horizon):
    log = random_log(0)[0]
    moves, reward, _ = counted(log, 6, 3)
    found = evaluate(log, TABLE.__getitem__, GAMMA, horizon=horizon)
    assert found.value == pytest.approx(values(moves, reward, TABLE, horizon)[0])
    assert found.q([0, 0, 0], [0, 1, 2]) @ TABLE[0] == pytest.approx(found.value)


def test_a_large_table_renormalises_over_the_logged_actions():
    log = random_log(0, states=400, actions=12, episodes=400, steps=60)[0]
    moves, reward, visits = counted(log, 400, 12)
    expected = values(moves, reward, (visits > 0) / (visits > 0).sum(1, keepdims=True))[0]
    assert evaluate(log, "uniform", GAMMA).value == pytest.approx(expected, rel=1e-8)


def test_a_long_chain_at_gamma_one():
    obs = np.arange(3000)
    log = {"obs": obs, "action": obs * 0, "reward": obs % 2, "terminated": obs == 2999}
    assert evaluate(log, "uniform", 1).value == pytest.approx(1500)


def test_own_one_hot_features_agree_with_the_table():
    log = random_log(0)[0]
    own = evaluate(log, TABLE.__getitem__, GAMMA, features=lambda s, a: np.eye(18)[3 * s + a], ridge=0)
    table = evaluate(log, TABLE.__getitem__, GAMMA)
    np.testing.assert_allclose([own.value, *own.interval], [table.value, *table.interval], rtol=1e-8)


def test_a_linear_fit_can_be_forced_on_a_table():
    log = random_log(0)[0]
    found = evaluate(log, TABLE.__getitem__, GAMMA, method="linear")
    assert found.method == "linear"
    assert found.value == pytest.approx(values(*counted(log, 6, 3)[:2], TABLE)[0], rel=0.02)


def test_features_too_poor_for_the_task_are_doubted():
    log, _, reward = random_log(0, episodes=2000)
    found = evaluate(
        log, reward.argmax(1).__getitem__, GAMMA, features=lambda s, a: np.ones((len(s), 1)), ridge=0
    )
    assert found.value == pytest.approx(log["reward"].mean() / (1 - GAMMA))
    assert found.verdict == "doubtful"


def test_intervals_cover_the_truth_without_being_wide():
    _, moves, reward = random_log(0)
    truth = values(moves, reward, TABLE)[0]
    found = [evaluate(random_log(seed)[0], TABLE.__getitem__, GAMMA) for seed in range(40)]
    assert sum(e.interval[0] < truth < e.interval[1] for e in found) >= 35
    assert np.mean([np.ptp(e.interval) for e in found]) < 6 * np.std([e.value for e in found])


def test_a_ranking_has_paired_intervals():
    log, moves, reward = random_log(0)
    nudged = 0.95 * TABLE + 0.05 * np.eye(3)[reward.argmax(1)]
    policies = {"unlogged": lambda obs: obs * 0 + 7, "plain": TABLE.__getitem__, "nudged": nudged.__getitem__}
    ranking = evaluate(log, policies, GAMMA)
    assert list(ranking.evaluations) == ["nudged", "plain", "unlogged"]
    (difference,) = ranking.differences
    low, high = difference.interval
    assert difference.verdict == "ok"
    assert 0 < low < (values(moves, reward, nudged) - values(moves, reward, TABLE))[0] < high
    assert high - low < np.ptp(ranking["plain"].interval) / 5


def test_samplers_give_the_value_of_their_probabilities():
    log, rng = random_log(0)[0], np.random.default_rng(0)
    expected = evaluate(log, TABLE.__getitem__, GAMMA).value
    for sampler in (
        lambda obs, key: jax.random.categorical(key, np.log(TABLE)[obs]),
        lambda obs: (rng.random((len(obs), 1)) > TABLE.cumsum(1)[obs, :-1]).sum(1),
    ):
        assert evaluate(log, sampler, GAMMA).value == pytest.approx(expected, rel=2e-3)


def test_the_policy_sees_raw_observations_and_may_change_them():
    log = random_log(0)[0]
    grid = {name: np.eye(6, dtype=np.uint8)[log[name]].reshape(-1, 2, 3) for name in ("obs", "next_obs")}

    def policy(obs):
        assert (obs.dtype, obs.shape[1:]) == (np.uint8, (2, 3))
        state = obs.reshape(-1, 6).argmax(1)
        obs[:] = 0
        return TABLE[state]

    assert evaluate(log | grid, policy, GAMMA).value == pytest.approx(
        evaluate(log, TABLE.__getitem__, GAMMA).value
    )


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (lambda obs: 1, {}, "a row of numbers for each row"),
        (lambda obs: obs[:, 3], {}, "failed on the batch int64.*IndexError"),
        (lambda obs: obs * np.nan, {}, "NaN"),
        (lambda obs: np.log(TABLE)[obs], {}, "softmax"),
        (lambda obs: np.full((len(obs), 2), 0.5), {}, "3 different actions"),
        ("uniforn", {}, "did you mean 'uniform'"),
        ("uniform", {"gamma": 99}, "gamma"),
        ("uniform", {"horizon": 0}, "horizon"),
        ("uniform", {"starts": [[0, 1]]}, "starts"),
        ("uniform", {"starts": [np.nan]}, "starts"),
        ("uniform", {"method": "modle"}, "did you mean 'model'"),
        ("uniform", {"method": "model"}, "those that do: .*table"),
        ("uniform", {"method": "model", "ridge": 1}, "cannot go with"),
        ("uniform", {"tolerance": "tight"}, "tolerance"),
        ("uniform", {"tolerance": -1}, "tolerance"),
        ("uniform", {"features": "onehot"}, "did you mean 'one-hot'"),
        ("uniform", {"features": lambda obs, action: np.ones(3)}, "feature function"),
    ],
)
def test_bad_input_names_the_cause(policy, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(random_log(0)[0], policy, **options)


def test_the_step_joins_the_state_where_episodes_end_by_the_clock():
    step = np.arange(4000) % 20
    log = {"obs": step * 0, "action": step * 0, "reward": 1.0 * (step > 9), "terminated": step == 19}
    found = evaluate(log, "uniform", GAMMA)
    assert (found.value, found.verdict) == (pytest.approx((GAMMA ** np.arange(10, 20)).sum()), "ok")
    assert found.q([0, 0], [0, 0], step=[0, 19]) == pytest.approx([found.value, 1])
    weighted = evaluate(log, "uniform", GAMMA, features="fourier")
    assert weighted.value == pytest.approx(found.value, rel=0.03)


def test_so_it_does_where_lengths_vary():
    rng = np.random.default_rng(0)
    length = rng.integers(10, 15, size=2000)
    step = np.concatenate([np.arange(one) for one in length])
    action = rng.integers(2, size=len(step))
    log = {
        "obs": step * 0,
        "action": action,
        "reward": action,
        "terminated": step == length.repeat(length) - 1,
    }
    found = evaluate(log, lambda obs: obs + 1, GAMMA)
    assert (found.value, found.verdict) == (pytest.approx(np.mean(1 - GAMMA**length) * 10, rel=0.01), "ok")


def test_it_stays_out_where_ends_come_at_random():
    log = random_log(0, episodes=2000)[0]
    log["terminated"] = np.random.default_rng(0).random(20_000) < 0.05 * log["action"]
    del log["episode"]
    assert "step" not in evaluate(log, "uniform", GAMMA).estimates["table"].description


def fatigue(episodes, steps):
    """A message pays 1, or 0.2 just after another, and the observation is only the step."""
    action = np.random.default_rng(0).integers(2, size=(episodes, steps))
    reward, step = (
        action * (1 - 0.8 * np.c_[np.zeros(episodes), action[:, :-1]]),
        np.arange(action.size) % steps,
    )
    return {"obs": step, "action": action.ravel(), "reward": reward.ravel(), "terminated": step == steps - 1}


def test_episodes_that_follow_the_target_see_through_hidden_state():
    found = evaluate(fatigue(4000, 4), lambda obs: obs * 0 + 1, 1)
    assert (found.value, found.verdict) == (pytest.approx(1.6, rel=0.01), "ok")
    assert "hide part of the state" in found.estimates["table"].remark
    assert found.q([0], [1]) == pytest.approx(found.value)


def test_without_them_hidden_state_is_doubted():
    found = evaluate(fatigue(1000, 20), lambda obs: obs * 0 + 1, 1)
    assert found.verdict == "doubtful"
    assert "hide part of the state" in " ".join(found.reasons)


def test_a_sampler_that_tosses_one_coin_for_a_batch():
    log, rng = random_log(0)[0], np.random.default_rng(0)
    found = evaluate(log, lambda obs: np.full(len(obs), rng.integers(3)), GAMMA)
    assert found.value == pytest.approx(evaluate(log, "uniform", GAMMA).value, rel=0.02)
