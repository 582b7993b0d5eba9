"""Feature maps and the reducer, against plain NumPy."""

import functools

import jax
import numpy as np
import pytest

import offjax
from offjax.features.feature_map import FitInputs
from offjax.features.fourier import FourierMap
from offjax.features.given import given_on
from offjax.features.reducer import (
    expected_features,
    logged_transitions,
    next_choices,
    reduce_on_host,
    start_choices,
)
from offjax.policy import policy_on
from offjax.spaces import Discrete

RNG = np.random.default_rng(0)
OBS, ACTION = RNG.normal(size=(1501, 2)), RNG.integers(2, size=1500)
COLUMNS = {"obs": OBS[:-1], "action": ACTION, "reward": 3 + OBS[:-1, 0] * ACTION, "next_obs": OBS[1:]}
LOG = offjax.read_log(COLUMNS | {"terminated": np.arange(1500) % 5 == 4, "truncated": ACTION < 0})
ROWS = logged_transitions(LOG)


def own(obs, action):
    return np.c_[obs, obs * action[:, None], action, action**0]


def soft(obs):
    return np.stack([0.5 + 0.3 * np.tanh(obs[:, 0]), 0.5 - 0.3 * np.tanh(obs[:, 0])], 1)


def fitted(fourier, rows=ROWS):
    params = fourier.fit(np.random.default_rng(0), FitInputs(rows, policy_on([LOG], "uniform"), None))
    return functools.partial(fourier.apply, params)


def test_fourier_features_estimate_the_gaussian_kernel_on_the_host_and_in_a_trace():
    features = fitted(FourierMap(Discrete(2), 2, 8000, standardize=False))
    x = np.c_[LOG.obs, np.eye(2)[ACTION]]
    distances = np.square(x[:, None] - x).sum(-1)
    phi = features(LOG.obs[:20], ACTION[:20])
    np.testing.assert_allclose(
        phi @ phi.T / 4000, np.exp(-distances / np.median(distances))[:20, :20], atol=0.05
    )
    np.testing.assert_allclose(jax.jit(features)(LOG.obs[:20], ACTION[:20]), phi, atol=1e-4)


def test_large_ids_stay_apart():
    rows = ROWS._replace(obs=10**9 + np.arange(1500)[:, None] % 3)
    fourier = FourierMap(Discrete(2), 1, 8, linear=True)
    phi = fitted(fourier, rows)(rows.obs[:3], np.zeros(3, int))
    assert np.unique(phi, axis=0).shape == (3, fourier.size)


def test_the_reducer_gives_the_weighted_sums():
    weight, target = np.random.default_rng(1).random(1500), policy_on([LOG], soft)
    m = reduce_on_host(own, ROWS, next_choices(target, ROWS, 0), np.arange(1500), weight)
    phi = own(LOG.obs, ACTION)
    after = sum(soft(OBS[1:])[:, [a]] * own(OBS[1:], np.full(1500, a)) for a in (0, 1))
    np.testing.assert_allclose(m.cross, (phi.T * weight) @ (after * ~LOG.terminated[:, None]))
    np.testing.assert_allclose(m.reward, (phi.T * weight) @ LOG.reward)


@pytest.mark.parametrize(
    "policy", [soft, "uniform", lambda obs, key: jax.random.bernoulli(key, 0.3, (len(obs),))]
)
def test_evaluate_gives_the_plain_lstd_of_the_reducer(policy):
    target, features = policy_on([LOG], policy), functools.partial(given_on(LOG, own).apply, ())
    m = reduce_on_host(features, ROWS, next_choices(target, ROWS, 3), np.arange(1500), np.ones(1500))
    start = expected_features(features, LOG.start_obs, start_choices(target, LOG.start_obs, 3)).mean(0)
    found = offjax.evaluate(LOG, policy, 0.9, features=own, ridge=1e-3, seed=3)
    assert found.value == pytest.approx(float(start @ offjax.lstd(m, 0.9, 1e-3).theta), rel=1e-5)
