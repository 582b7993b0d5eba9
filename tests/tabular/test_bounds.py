import collections
import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest
import reference
import scipy.linalg
from numpy.testing import assert_allclose

import offjax
from offjax import EXAMPLES, SamplingErrors

pytestmark = pytest.mark.filterwarnings("error")

ROUNDS = np.array([1, 10, 100, 1000])
SIZES = 10**3, 10**5, 10**8


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def as_moments(means):
    return offjax.Moments(*means, np.ones(()))


def true_theta(mdp):
    return np.linalg.lstsq(mdp.features.reshape(mdp.rewards.size, -1), mdp.q_values().ravel())[0]


def draw(mdp, n, rng):
    """n independent rows, as counts of each possible row."""
    *rows, chances = mdp.outcomes()
    return *rows, rng.multinomial(n, chances)


def widened(mdp):
    """With dead features up to four, so that every test shares one compiled program."""
    missing = 4 - mdp.features.shape[2]
    return dataclasses.replace(mdp, features=np.pad(mdp.features, ((0, 0), (0, 0), (0, missing))))


def random_mdp(seed, dimension=4):
    gamma, concentration = (0.5, 0.9, 0.99)[seed % 3], (1.0, 0.1)[seed % 2]
    return EXAMPLES["random"](
        seed=seed, gamma=gamma, states=4, dimension=dimension, branching=4, concentration=concentration
    )


@functools.cache
def ratios():
    """The error over each bound, wherever that is guaranteed, on random MDPs."""
    found = collections.defaultdict(list)
    for seed, n in itertools.product(range(120), SIZES):
        mdp = random_mdp(seed, dimension=1 + seed // 30)
        rows, wide_rows = (draw(one, n, np.random.default_rng([seed, n])) for one in (mdp, widened(mdp)))
        population = widened(mdp).moments()
        errors = offjax.sampling_errors(as_moments(reference.means(*wide_rows)), population, mdp.gamma)
        if np.isinf(errors).any():
            continue
        root = scipy.linalg.sqrtm(np.asarray(mdp.moments().cov))
        with np.errstate(all="ignore"):  # unstable FQI overflows
            path = reference.fqi_path(rows, mdp.gamma, 0, 1000)[ROUNDS - 1]
        for estimator, thetas, bounds in [
            ("fqi", path, offjax.fqi_bounds(population, errors, mdp.gamma, ROUNDS)),
            ("lstd", reference.lstd(rows, mdp.gamma, 0), offjax.lstd_bounds(population, errors, mdp.gamma)),
        ]:
            for name, (value, guaranteed) in jax.device_get(bounds)._asdict().items():
                error = np.linalg.norm((thetas[guaranteed] - true_theta(mdp)) @ root, axis=-1)
                found[f"{estimator} {name}"].extend(error / value[guaranteed])
    return found


@pytest.mark.parametrize("name", ["fqi direct", "fqi theorem", "fqi lemma", "lstd direct", "lstd theorem"])
def test_bounds_hold_on_random_mdps_and_are_not_vacuous(name):
    guaranteed = np.array(ratios()[name])
    assert len(guaranteed) > 150
    assert 0.3 < guaranteed.max() <= 1 + 1e-9  # with one feature the direct bounds can be attained
    assert np.median(guaranteed) > 0.02


def test_bounds_by_hand():
    # W = 0.6, u = 1, z = 2.5, p = 25/16, a = 1 and beta = 0.6.
    m = as_moments(
        [np.diag([4.0, 0, 0, 0]), np.diag([4.0, 0, 0, 0]), np.diag([4.0, 0, 0, 0]), 2 * np.eye(4)[0]]
    )
    errors, p = SamplingErrors(np.float64(0.05), np.float64(0.1)), 25 / 16
    fqi, lstd = offjax.fqi_bounds(m, errors, 0.6, ROUNDS), offjax.lstd_bounds(m, errors, 0.6)
    assert_allclose(fqi.direct.value, (1 - 0.65**ROUNDS) / 0.35 * 0.225 + 2.5 * 0.65**ROUNDS)
    assert_allclose(fqi.theorem.value, 0.3 * p + 0.3 * p**2 + 2 * p * np.exp(-ROUNDS / (2 * p)))
    assert_allclose(fqi.lemma.value, 0.5 + 0.625 + 2.5 * 0.6**ROUNDS)
    assert_allclose([lstd.direct.value, lstd.theorem.value], [0.225 / 0.35, 0.5 + 0.625])
    looser = offjax.fqi_bounds(m, errors, 0.6, 10, decay=(2, 0.7))
    assert_allclose(looser.lemma.value, 0.4 / 0.3 + 0.4 / 0.09 + 2 * 0.7**10 / 0.3)

    def guarantees(eps_op):
        errors = SamplingErrors(np.float64(eps_op), np.float64(0.1))
        bounds = *offjax.fqi_bounds(m, errors, 0.6, ROUNDS), *offjax.lstd_bounds(m, errors, 0.6)
        return [np.all(np.asarray(bound.guaranteed)) for bound in bounds]

    for limit, lost in (1 / (6 * p**2), [1]), (0.2, [2, 4]), (0.4, [0, 3]):
        assert (
            np.flatnonzero(np.not_equal(guarantees(limit * 0.999), guarantees(limit * 1.001))).tolist()
            == lost
        )


LEAKY = dataclasses.replace(EXAMPLES["amortila-jiang-xie"](), features=np.eye(2)[:, None])


@pytest.mark.parametrize(
    ("mdp", "lstd_holds"),
    [(EXAMPLES["perdomo-4-2-1"](), True), (EXAMPLES["perdomo-4-3-1"](), False), (LEAKY, False)],
    ids=["unstable", "singular", "leaky"],
)
def test_even_exact_moments_may_give_no_guarantee(mdp, lstd_holds):
    m, exact = widened(mdp).moments(), SamplingErrors(np.float64(0), np.float64(0))
    for bound in offjax.fqi_bounds(m, exact, mdp.gamma, ROUNDS):
        assert not np.any(np.asarray(bound.guaranteed))
        assert np.isposinf(bound.value).all()
    for bound in offjax.lstd_bounds(m, exact, mdp.gamma):
        assert str(bound) == ("at most 0" if lstd_holds else "no guarantee")


def test_sampling_errors_match_their_definition():
    mdp = random_mdp(2)
    cov, cross, _, b = reference.means(*mdp.outcomes())
    sample = reference.means(*draw(mdp, 100, np.random.default_rng(0)))
    root = scipy.linalg.sqrtm(cov)
    operator = (
        0.99 * root @ (np.linalg.solve(*sample[:2]) - np.linalg.solve(cov, cross)) @ np.linalg.inv(root)
    )
    reward = root @ (np.linalg.solve(sample[0], sample[3]) - np.linalg.solve(cov, b))
    found = offjax.sampling_errors(as_moments(sample), mdp.moments(), 0.99)
    assert_allclose(found, [np.linalg.norm(operator, 2), np.linalg.norm(reward)], rtol=1e-9)


def test_a_sample_that_misses_a_direction_has_infinite_errors():
    mdp = random_mdp(2)
    sample = as_moments(reference.means(*draw(mdp, 3, np.random.default_rng(0))))
    errors = offjax.sampling_errors(sample, mdp.moments(), 0.99)
    assert np.isposinf(errors).all()
    assert not offjax.lstd_bounds(mdp.moments(), errors, 0.99).direct.guaranteed


def test_likely_errors_hold_and_are_not_vacuous():
    found, sizes = [], np.array([10, 10**4, 10**6])
    for seed in range(0, 40, 2):
        mdp, rng = random_mdp(seed), np.random.default_rng(seed)
        population = mdp.moments()
        rows = offjax.diagnose_rows(population, *mdp.outcomes(), ridge=0.0)
        limits = np.array(offjax.likely_errors(population, rows, sizes, mdp.gamma, reward_bound=0.5)).T
        assert np.isposinf(limits[0]).all()
        for n, limit in zip(sizes[1:].repeat(5), limits[1:].repeat(5, 0), strict=True):
            sample = as_moments(reference.means(*draw(mdp, n, rng)))
            found.append(np.array(offjax.sampling_errors(sample, population, mdp.gamma)) / limit)
    assert np.max(found) <= 1
    assert np.median(found, 0)[0] > 0.03


def test_likely_errors_by_hand():
    m = as_moments([np.diag([1.0, 1, 0, 0]), np.diag([1.0, 0, 0, 0]), np.eye(4), 0.25 * np.eye(4)[0]])
    rows = offjax.RowDiagnostics(*np.array([2.0, 3.0, 5.0, 7.0, 0.0, 0.0]))
    n = np.array([10**3, 10**4, 10**6])
    l1, l2 = np.log(12 / 0.1) / n, np.log(84 / 0.1) / n
    tau = np.sqrt(10 * l1) + 8 * l1 / 3
    found = offjax.likely_errors(m, rows, n, 0.9, delta=0.1)
    assert_allclose(found.operator, 0.9 * (np.sqrt(14 * l1) + 8 * l1 + tau) / (1 - tau))
    assert_allclose(found.reward, (np.sqrt(4 * l2) + 8 * l2 / 3 + tau / 4) / (1 - tau))


@pytest.mark.parametrize("seed", range(6))
def test_the_decomposition_is_exact_term_by_term(seed):
    mdp, ridges = random_mdp(seed), np.array([1e-3, 0.1])
    x, y, r, _ = rows = mdp.sample(np.random.default_rng(seed), 100)
    truth, means = true_theta(mdp), reference.means(*rows)
    parts = np.array(offjax.decompose_error(as_moments(means), truth, mdp.gamma, ridges, rounds=7))
    for found, ridge in zip(parts.swapaxes(0, 1), ridges, strict=True):
        inverse = np.linalg.inv(means[0] + ridge * np.eye(4))
        powers = [np.linalg.matrix_power(mdp.gamma * inverse @ means[1], k) for k in range(8)]
        noise = x.T @ (r + (mdp.gamma * y - x) @ truth) / 100
        carried = sum(powers[:7]) @ inverse
        assert_allclose(found, [carried @ noise, -ridge * carried @ truth, -powers[7] @ truth], atol=1e-10)
        assert_allclose(found.sum(0), reference.fqi_path(rows, mdp.gamma, ridge, 7)[-1] - truth, atol=1e-10)


def test_at_ridge_zero_the_bias_comes_from_unseen_directions():
    parts = offjax.decompose_error(
        widened(LEAKY).moments(), np.array([9.0, 10, 0, 0]), 0.9, np.zeros(2), rounds=7
    )
    assert_allclose(np.array(parts)[:, 0], [[0] * 4, [-9, -10, 0, 0], [0] * 4], atol=1e-13)


def test_bad_input_is_named():
    m, errors = random_mdp(0).moments(), SamplingErrors(0.0, 0.0)
    rows = offjax.RowDiagnostics(*np.ones(6))
    for call, message in [
        (lambda: offjax.sampling_errors(LEAKY.moments(), m), "the sample has 2 features, the population 4"),
        (lambda: offjax.likely_errors(m, rows, 100, delta=1), "delta must be between 0 and 1"),
        (lambda: offjax.likely_errors(m, rows, 0), "n must be at least 1"),
        (lambda: offjax.likely_errors(m, rows, 100, reward_bound=-1), "reward_bound must not be negative"),
        (lambda: offjax.fqi_bounds(m, errors, rounds=0), "rounds must be at least 1"),
        (lambda: offjax.decompose_error(m, np.ones(3)), r"true_theta must have shape \(4,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
