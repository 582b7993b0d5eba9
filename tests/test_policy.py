"""Users' functions as policies, and the spaces that logs imply."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from offjax import InputError, read_log
from offjax.policy import Choices, policy_in, policy_on
from offjax.spaces import Box, Discrete, Listed, infer_actions

KEY = jax.random.key(0)
OBS = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]


class Tensor:
    """What offjax needs of PyTorch's."""

    def __init__(self, array):
        self.array = array

    def detach(self):
        return self

    def cpu(self):
        return self.array


@pytest.mark.parametrize(
    "function",
    [
        lambda obs: np.asarray(obs)[:, 0] > 0,
        lambda obs: jnp.zeros(len(obs), int).at[:].set(obs[:, 0] > 0),
        lambda obs: obs.at[:, 0].get() > 0,
        lambda obs: Tensor(1 * (np.asarray(obs) > 0)),
    ],
)
def test_any_library_gives_the_same_actions_on_the_host_and_in_a_trace(function):
    policy = policy_in(Discrete(2), function, OBS)
    assert policy.kind == "deterministic"
    for sample in (policy.sample, jax.jit(policy.sample)):
        np.testing.assert_array_equal(sample(KEY, OBS), OBS[:, 0] > 0)


def test_rounded_probabilities_are_normalised():
    policy = policy_in(Discrete(3), lambda obs: np.full((len(obs), 3), 0.333), OBS)
    for distribution in (policy.distribution, jax.jit(policy.distribution)):
        np.testing.assert_allclose(distribution(KEY, OBS).probabilities, 1 / 3, rtol=1e-6)


def test_a_numpy_policys_noise_is_not_frozen_by_a_trace():
    rng = np.random.default_rng(0)
    policy = policy_in(Box(1), lambda obs: obs + rng.normal(size=obs.shape), OBS)
    sample = jax.jit(policy.sample)
    assert policy.kind == "sampler"
    assert not np.allclose(sample(KEY, OBS), sample(KEY, OBS))


def test_one_coin_for_a_whole_batch_is_seen():
    rng = np.random.default_rng(0)
    assert policy_in(Discrete(2), lambda obs: np.full(len(obs), rng.random() < 0.01), OBS).kind == "sampler"


def test_thinning_keeps_the_distribution():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(40))
    thinned = Choices(np.tile(np.arange(40), (20_000, 1)), np.tile(probabilities, (20_000, 1))).thinned(KEY)
    np.testing.assert_allclose(np.bincount(thinned.actions.ravel()) / 80_000, probabilities, atol=3e-3)


@pytest.mark.parametrize(
    ("logged", "answers", "levels"),
    [
        ([3, 7], [3, 5], [3, 7]),
        ([0, 2], [[0.2, 0.3, 0.5]], [0, 1, 2]),
        ([10, 20], [[0.5, 0.5]], [10, 20]),
        ([0.5, 1.5], [0.5], [0.5, 1.5]),
        ([0.5, 1.5], [1.0], None),
    ],
)
def test_the_space_of_a_log(logged, answers, levels):
    found = infer_actions(np.array(logged), 100, np.array(answers)).levels
    assert levels == (None if found is None else found.tolist())


def test_uniform_draws_each_dimension_from_its_own_range():
    action = np.random.default_rng(0).uniform([0, 10], [1, 20], (500, 2))
    log = read_log({"obs": action, "action": action, "reward": action[:, 0], "done": np.ones(500)})
    drawn = policy_on([log], "uniform").sample(KEY, log.obs)
    np.testing.assert_allclose([drawn.min(0), drawn.max(0)], [[0, 10], [1, 20]], atol=0.15)


def test_an_unlisted_action_has_a_place_of_its_own():
    assert Listed(np.array([3, 7])).encode(np.array([7, 5])).tolist() == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda obs: np.full(len(obs), 2), "expected actions 0 to 1"),
        (lambda obs: np.ones((len(obs), 2)), "softmax"),
        (lambda obs: np.ones((len(obs), 3)), "shape"),
        (lambda obs: None, "got None"),
        (3, "expected a function"),
    ],
)
def test_a_bad_policy_is_named(function, words):
    with pytest.raises(InputError, match=words):
        policy_in(Discrete(2), function, OBS)
