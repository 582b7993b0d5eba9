import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import offjax
from offjax import Status

pytestmark = pytest.mark.filterwarnings("error")

ROWS = reference.random_rows(0)
ROUNDS = 100


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def fqi(m, gamma, ridge):
    return offjax.fqi(m, gamma, ridge, rounds=ROUNDS, every=10)


ESTIMATORS = pytest.mark.parametrize("estimator", [offjax.lstd, fqi])


def scalar(cov, cross, reward):
    return offjax.Moments(np.array([[cov]]), np.array([[cross]]), np.eye(1), np.array([reward]), np.ones(()))


def chain(mass, gamma=0.9):
    """Features 1 then 2, with rewards that make theta* = 1. W is gamma (4 - 2 mass) / (4 - 3 mass)."""
    rewards = [1 - 2 * gamma, 2 - 2 * gamma]
    return offjax.moments([[1.0], [2.0]], [[2.0], [2.0]], rewards, weight=[mass, 1 - mass])


@pytest.mark.parametrize("ridge", [0.0, 0.01])
def test_a_geometric_series(ridge):
    m, rate = scalar(1.0, 0.7, 1.0), 0.63 / (1 + ridge)
    assert_allclose(offjax.lstd(m, 0.9, ridge).theta, [1 / (0.37 + ridge)], rtol=1e-13)
    terms = np.arange(10, ROUNDS + 1, 10)
    assert_allclose(fqi(m, 0.9, ridge).path[:, 0], (1 - rate**terms) / (0.37 + ridge), rtol=1e-13)


def test_fqi_diverges_where_lstd_is_exact():
    exact, iterated = offjax.lstd(chain(0.9), 0.9, 0.0), fqi(chain(0.9), 0.9, 0.0)
    assert (exact.status, iterated.status) == (Status.OK, Status.DIVERGED)
    assert_allclose(exact.theta, [1], rtol=1e-13)
    assert_allclose(iterated.theta, [1 - (99 / 65) ** 100], rtol=1e-11)


@pytest.mark.parametrize(
    ("operator", "status"),
    [
        *((stable, Status.OK) for stable in (0.0, 0.999, -0.999)),
        *((unstable, Status.DIVERGED) for unstable in (1.02, -1.8, 1e10)),
    ],
)
def test_divergence_is_judged_from_the_iterates(operator, status):
    assert fqi(scalar(1.0, operator, 1.0), 1.0, 0.0).status == status


def test_a_singular_system_is_refused_until_it_has_a_ridge():
    fit = offjax.lstd(chain(1 / 3), 0.9, 0.0)
    assert fit.status == Status.SINGULAR
    assert np.isnan(fit.theta).all()
    fit = offjax.lstd(chain(1 / 3), 0.9, 0.01)
    assert fit.status == Status.OK
    assert_allclose(fit.theta, [0], atol=1e-12)


def test_singularity_is_seen_in_one_direction_of_many():
    never_ends = np.random.default_rng(0).dirichlet(np.ones(5), 5)
    m = offjax.moments(np.eye(5), never_ends, np.ones(5))
    assert offjax.lstd(m, 1.0, 0.0).status == Status.SINGULAR
    assert_allclose(offjax.lstd(m, 1 - 1e-6, 0.0).theta, np.full(5, 1e6), rtol=1e-8)


@ESTIMATORS
def test_gamma_one_counts_the_steps_to_the_end(estimator):
    following = np.eye(5, k=1)
    following[-1] = np.nan
    m = offjax.moments(np.eye(5), following, np.ones(5), terminated=np.arange(5) == 4)
    fit = estimator(m, 1.0, 0.0)
    assert fit.status == Status.OK
    assert_allclose(fit.theta, [5, 4, 3, 2, 1], rtol=1e-13)


@ESTIMATORS
def test_an_unvisited_next_state_is_worth_zero(estimator):
    m = offjax.moments(np.eye(5)[:1], np.eye(5)[1:2], [1.0])
    assert_allclose(estimator(m, 0.9, 0.0).theta, [1, 0, 0, 0, 0], atol=1e-14)


@pytest.mark.parametrize("ridge", [0.0, 1e-8, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_weighted_rows_match_numpy(seed, ridge):
    rows = *reference.random_rows(seed), np.random.default_rng(seed).exponential(size=200)
    m = offjax.moments(*rows)
    assert_allclose(offjax.lstd(m, 0.9, ridge).theta, reference.lstd(rows, 0.9, ridge), rtol=1e-10)
    assert_allclose(fqi(m, 0.9, ridge).path, reference.fqi_path(rows, 0.9, ridge, ROUNDS)[9::10], rtol=1e-10)


def test_rounds_need_not_be_a_multiple_of_every():
    fit = offjax.fqi(offjax.moments(*ROWS), 0.9, 0.1, rounds=7, every=3)
    path = reference.fqi_path(ROWS, 0.9, 0.1, 7)
    assert_allclose(fit.path, path[[2, 5]], rtol=1e-12)
    assert_allclose(fit.theta, path[6], rtol=1e-12)


@ESTIMATORS
def test_dead_and_repeated_features_change_no_value(estimator):
    x, y, r, ended = ROWS
    padding = np.eye(3)[:, [0, 1, 2, 0, 1]] * [[1, 1, 1, 2, 0]]
    fit = estimator(offjax.moments(x[:, :3] @ padding, y[:, :3] @ padding, r, ended), 0.9, 0.0)
    assert fit.status == Status.OK
    assert_allclose(padding @ fit.theta, reference.lstd((x[:, :3], y[:, :3], r, ended), 0.9, 0), rtol=1e-10)


@ESTIMATORS
@pytest.mark.parametrize("seed", range(5))
def test_a_change_of_basis_changes_no_value_at_ridge_zero(estimator, seed):
    x, y, r, ended = reference.random_rows(seed)
    basis = np.random.default_rng(seed).standard_normal((5, 5)) * np.logspace(-1, 1, 5)[None]
    theta = estimator(offjax.moments(x, y, r, ended), 0.9, 0.0).theta
    changed = estimator(offjax.moments(x @ basis, y @ basis, r, ended), 0.9, 0.0).theta
    assert_allclose(basis @ changed, theta, atol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_stable_fqi_reaches_lstd(seed):
    m, ridge = offjax.moments(*reference.random_rows(seed)), [0.0, 1e-3, 1.0][seed % 3]
    fit = fqi(m, 0.99, ridge)
    assert fit.status == Status.OK
    assert_allclose(fit.theta, offjax.lstd(m, 0.99, ridge).theta, atol=1e-13)


@ESTIMATORS
def test_batched_equals_one_at_a_time(estimator):
    parts = [offjax.moments(*reference.random_rows(seed)) for seed in range(3)]
    gammas, ridges = np.array([0.0, 0.9, 1.0]), np.array([0.0, 1e-4, 1.0])
    batched = jax.vmap(lambda m, gamma: estimator(m, gamma, ridges))(offjax.stack(parts), gammas)
    for i, j in np.ndindex(3, 3):
        alone = estimator(parts[i], gammas[i], ridges[j])
        for many, one in zip(jax.tree.leaves(batched), jax.tree.leaves(alone), strict=True):
            assert_allclose(np.asarray(many)[i, j], one, atol=1e-13)


@pytest.mark.parametrize(
    ("estimator", "singular", "unstable"),
    [(offjax.lstd, Status.SINGULAR, Status.OK), (fqi, Status.OK, Status.DIVERGED)],
)
def test_one_bad_cell_never_touches_another(estimator, singular, unstable):
    x, y, r, ended = ROWS
    good, eye = offjax.moments(*ROWS), np.eye(5)
    cells = [
        (offjax.moments(x, y, np.where(np.arange(200) == 3, np.nan, r), ended), 0.0, Status.NOT_FINITE),
        (good, 0.0, Status.OK),
        (offjax.moments(np.full_like(x, np.inf), y, r, ended), 0.0, Status.NOT_FINITE),
        (0.0 * good, 0.0, Status.NOT_FINITE),
        (good, -1.0, Status.NOT_FINITE),
        (good, np.nan, Status.NOT_FINITE),
        (offjax.moments(eye, 2 * eye, np.zeros(5)), 0.0, singular),
        (offjax.moments(eye, 1e10 * eye, np.ones(5)), 0.0, unstable),
    ]
    parts, ridges, statuses = zip(*cells, strict=True)
    fits = jax.vmap(estimator, (0, None, 0))(offjax.stack(list(parts)), 0.5, jnp.array(ridges))
    assert fits.status.tolist() == list(statuses)
    assert_allclose(fits.theta[1], reference.lstd(ROWS, 0.5, 0), rtol=1e-10)
    assert np.isnan(np.asarray(fits.theta)[[0, 2, 3, 4, 5]]).all()


@ESTIMATORS
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.1, 0.0), "gamma must be between 0 and 1"),
        ((np.nan, 0.0), "gamma must be between 0 and 1"),
        ((0.9, [0.1, -0.1]), "ridge must not be negative"),
        (([0.9, 0.8], 0.1), "gamma must be a scalar"),
        ((0.9, [[0.1]]), "ridge at most 1-D"),
    ],
)
def test_bad_settings_are_named(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator(scalar(1.0, 0.5, 1.0), *arguments)


@ESTIMATORS
@pytest.mark.parametrize(
    ("arguments", "name"),
    [(("0.9", 0.1), "gamma"), ((None, 0.1), "gamma"), ((0.9, ["0.1"]), "ridge"), ((0.9, 1j), "ridge")],
)
def test_settings_that_are_not_numbers_are_named(estimator, arguments, name):
    with pytest.raises(TypeError, match=f"{name} must be a real number"):
        estimator(scalar(1.0, 0.5, 1.0), *arguments)


@ESTIMATORS
def test_rows_or_stacks_in_place_of_moments_are_named(estimator):
    with pytest.raises(TypeError, match="expected Moments"):
        estimator(ROWS, 0.9, 0.1)
    with pytest.raises(ValueError, match=r"stacked as \(2,\)"):
        estimator(jax.tree.map(lambda leaf: np.stack([leaf, leaf]), scalar(1.0, 0.5, 1.0)), 0.9, 0.1)


@pytest.mark.parametrize(("rounds", "every"), [(0, None), (10, 0), (10, 11)])
def test_bad_rounds_are_named(rounds, every):
    with pytest.raises(ValueError, match="every <= rounds"):
        offjax.fqi(scalar(1.0, 0.5, 1.0), rounds=rounds, every=every)
