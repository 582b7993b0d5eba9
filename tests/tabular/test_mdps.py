import dataclasses
import inspect

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

from offjax import EXAMPLES, InputError


def episodic():
    mdp = EXAMPLES["random"](states=4, dimension=3, noise=0.3)
    return dataclasses.replace(mdp, transitions=0.8 * mdp.transitions, start=[0.1, 0.2, 0.7, 0])


def means(mdp, data=None):
    *sums, count = jax.tree.leaves(mdp.moments(data))
    assert count.dtype == np.float64
    return [np.asarray(total) / count.item() for total in sums]


def operator(mdp):
    cov, cross, *_ = means(mdp)
    return mdp.gamma * np.linalg.pinv(cov) @ cross


@pytest.mark.parametrize("gamma", [0.6, 0.95])
def test_examples_match_their_closed_forms(gamma):
    horizon = 1 / (1 - gamma)
    for name, values, w in [
        ("perdomo-3-5", [1 / (1 - 0.7 * gamma), 0], 0.7 * gamma),
        ("perdomo-4-2-1", [1, 2], gamma * 22 / 13),
        ("perdomo-4-3-1", [gamma * horizon / 2, horizon], 1),
        ("tsitsiklis-van-roy", [1, 2], 1.2 * gamma),
        ("amortila-jiang-xie", [gamma * horizon, horizon], 1),
    ]:
        mdp = EXAMPLES[name](gamma=gamma)
        assert_allclose(mdp.values(), values, atol=1e-13, err_msg=name)
        assert_allclose(operator(mdp), [[w]], err_msg=name)


def test_baird_breaks_incremental_td_but_not_fqi():
    mdp = EXAMPLES["baird"](reward=1.0)
    cov, cross, *_ = means(mdp)
    assert_allclose(mdp.values(), 100)
    assert np.linalg.matrix_rank(cov) == 7
    assert np.abs(np.linalg.eigvals(operator(mdp))).max() == pytest.approx(0.99)
    assert np.linalg.eigvals(cov - 0.99 * cross).real.min() < -0.2


def test_boyan_has_linear_values_and_on_policy_data():
    mdp = EXAMPLES["boyan"]()
    assert_allclose(mdp.values(), -2 * np.arange(12, 0, -1))
    assert_allclose(mdp.state_features() @ [-24, -16, -8, 0], mdp.values())
    visits = (2 + (-0.5) ** np.arange(12)) / 3
    assert_allclose(mdp.data[:, 0], visits / visits.sum())


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_is_realizable_and_built_from_keywords(name):
    parameters = inspect.signature(EXAMPLES[name]).parameters
    assert "gamma" in parameters
    assert all(p.kind is p.KEYWORD_ONLY and p.default is not p.empty for p in parameters.values())
    mdp = EXAMPLES[name]()
    x, q = mdp.features.reshape(mdp.rewards.size, -1), mdp.q_values().ravel()
    assert_allclose(x @ np.linalg.lstsq(x, q)[0], q, atol=1e-12)


def test_values_and_occupancy_are_sums_over_time():
    mdp = episodic()
    q, visits, present = np.zeros((4, 2)), np.zeros((4, 2)), mdp.start
    for _ in range(100):
        q = mdp.rewards + 0.5 * mdp.transitions @ (mdp.policy * q).sum(1)
        visits += present[:, None] * mdp.policy
        present = 0.5 * np.einsum("s,sa,sat->t", present, mdp.policy, mdp.transitions)
    assert_allclose(mdp.q_values(0.5), q)
    assert_allclose(mdp.values(0.5), (mdp.policy * q).sum(1))
    assert_allclose(mdp.occupancy(0.5), visits / visits.sum())


@pytest.mark.parametrize("data", [None, np.eye(4, 2) / 2])
def test_outcomes_and_samples_have_the_population_moments(data):
    mdp = episodic()
    rows = mdp.sample(np.random.default_rng(0), 200_000, data)
    assert rows[3].mean() == pytest.approx(0.2, abs=0.005)
    assert not rows[1][rows[3]].any()
    listed, drawn = reference.means(*mdp.outcomes(data)), reference.means(*rows)
    for exact, by_list, by_draw in zip(means(mdp, data), listed, drawn, strict=True):
        assert_allclose(by_list, exact, atol=1e-14)
        assert_allclose(by_draw, exact, atol=0.02)


def test_reward_noise_is_uniform_around_the_mean():
    reward = EXAMPLES["perdomo-3-5"](noise=0.3).sample(np.random.default_rng(0), 10_000)[2]
    assert_allclose(np.quantile(reward, [0, 0.25, 0.5, 1]), [0.7, 0.85, 1, 1.3], atol=0.01)


def singular_with_actions():
    """The discount is chosen to put an eigenvalue of the operator at 1."""
    for seed in range(100):
        mdp = EXAMPLES["random"](seed=seed, concentration=0.1)
        top = max(np.linalg.eigvals(operator(mdp)), key=lambda z: z.real * (z.imag == 0)).real
        if top > 1:
            return EXAMPLES["random"](seed=seed, concentration=0.1, gamma=mdp.gamma / top)
    raise AssertionError("no unstable MDP was drawn")


@pytest.mark.parametrize(
    "build", [EXAMPLES["perdomo-4-3-1"], EXAMPLES["amortila-jiang-xie"], singular_with_actions]
)
def test_a_twin_has_equal_moments_and_other_values(build):
    mdp = build()
    twin = mdp.twin(gap=3)
    for ours, theirs in zip(means(mdp), means(twin), strict=True):
        assert_allclose(ours, theirs, atol=1e-11)
    assert np.sum(mdp.data * (mdp.q_values() - twin.q_values()) ** 2) == pytest.approx(9)


def test_an_invertible_problem_has_no_twin():
    with pytest.raises(InputError, match=r"sigma_min is 0\.08"):
        EXAMPLES["tsitsiklis-van-roy"]().twin()


def test_the_simulator_follows_the_tables():
    mdp = episodic()
    env, keys = mdp.env(limit=7), jax.random.split(jax.random.key(0), 20_000)
    assert (env.actions.n, env.limit, env.deterministic) == (2, 7, False)
    run = jax.jit(jax.vmap(lambda key: (env.reset(key), env.step(key, 2, 1))))
    (first, first_obs), (state, obs, reward, terminated) = jax.device_get(run(keys))
    assert_allclose(first_obs.mean(0), mdp.start, atol=0.01)
    assert_allclose(obs.mean(0), mdp.transitions[2, 1], atol=0.01)
    assert (first_obs == np.eye(4)[first]).all()
    assert (obs == np.eye(4)[state] * ~terminated[:, None]).all()
    assert_allclose(np.quantile(reward - mdp.rewards[2, 1], [0, 0.5, 1]), [-0.3, 0, 0.3], atol=0.01)


def test_only_certain_moves_and_rewards_are_deterministic():
    assert EXAMPLES["baird"]().env(5).deterministic
    assert not EXAMPLES["baird"](noise=0.1).env(5).deterministic
    assert not EXAMPLES["boyan"]().env(5).deterministic


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": np.ones((4, 2))}, "features must have shape"),
        ({"rewards": np.ones(4)}, r"rewards must have shape \(4, 2\)"),
        ({"rewards": np.full((4, 2), np.nan)}, "rewards must be finite"),
        ({"transitions": np.full((4, 2, 4), 0.3)}, "each row of transitions must sum to at most 1, not 1.2"),
        ({"policy": np.full((4, 2), 0.4)}, "each row of policy must sum to 1, not 0.8"),
        ({"data": np.ones((4, 2))}, "data must sum to 1, not 8"),
        ({"start": [2, -1, 0, 0]}, "start must hold probabilities"),
        ({"gamma": 1.5}, "gamma must be between 0 and 1"),
        ({"noise": -1}, "noise must be finite and not negative"),
    ],
)
def test_bad_tables_are_named(change, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(episodic(), **change)


def test_impossible_requests_are_named():
    with pytest.raises(InputError, match="terminates from every state"):
        EXAMPLES["baird"]().values(gamma=1)
    with pytest.raises(InputError, match="needs 0 < gamma < 1"):
        EXAMPLES["twin"](gamma=1)
    with pytest.raises(InputError, match="must all be positive"):
        EXAMPLES["random"](states=0)
    with pytest.raises(InputError, match="data must have shape"):
        episodic().moments(data=[1.0])
