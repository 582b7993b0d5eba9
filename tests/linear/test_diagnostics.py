import jax
import numpy as np
import pytest
import reference
import scipy.linalg
from numpy.testing import assert_allclose

import offjax

pytestmark = pytest.mark.filterwarnings("error")

ROWS = reference.random_rows(0)
EYE = np.eye(5)
SPECTRAL = "spectral_radius", "sigma_min", "lyapunov_norm", "lyapunov_cond", "shift", "kappa"


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def diagnose(m, gamma=0.9, ridge=0.0, start=EYE):
    """Always with a start, so that the tests share their compiled programs."""
    return offjax.diagnose(m, gamma, ridge, start)


def by_scipy(rows, gamma, ridge):
    cov, cross, following, _ = reference.means(*rows)
    eye = np.eye(len(cov))
    whitener = scipy.linalg.inv(scipy.linalg.cholesky(cov + ridge * eye))
    operator = gamma * whitener.T @ cross @ whitener
    radius = np.abs(scipy.linalg.eigvals(operator)).max()
    sizes = [1, np.inf]
    if radius < 1:
        sizes = scipy.linalg.eigvalsh(scipy.linalg.solve_discrete_lyapunov(operator.T, eye))
    return {
        "spectral_radius": radius,
        "sigma_min": scipy.linalg.svdvals(eye - operator)[-1],
        "lyapunov_norm": sizes[-1],
        "lyapunov_cond": sizes[-1] / sizes[0],
        "shift": scipy.linalg.eigvalsh(following, cov + ridge * eye)[-1],
        "kappa": scipy.linalg.eigvalsh(operator + operator.T)[-1] / 2,
    }


def check(found, rtol=1e-7, **expected):
    for name, value in expected.items():
        assert_allclose(getattr(found, name), value, rtol=rtol, atol=1e-13, err_msg=name)


def one_hot(following, weight=(1.0,) * 5):
    return offjax.moments(EYE, following, np.ones(5), weight=weight)


def on_one_feature(x, y, weight):
    """The other four features are dead, which must change nothing."""
    return offjax.moments(np.outer(x, EYE[2]), np.outer(y, EYE[2]), np.zeros(len(x)), weight=weight)


def test_a_state_that_decays():
    found = diagnose(on_one_feature([1, 1], [1, 0], [0.7, 0.3]))
    check(found, spectral_radius=0.63, sigma_min=0.37, kappa=0.63, shift=0.7, rank=1, leak=0)
    check(found, lyapunov_norm=1 / (1 - 0.63**2), lyapunov_cond=1)


def test_tsitsiklis_and_van_roy():
    found = diagnose(on_one_feature([1, 2], [2, 2], [0.5, 0.5]))
    check(found, spectral_radius=1.08, sigma_min=0.08, kappa=1.08, shift=1.6)
    check(found, lyapunov_norm=np.inf, lyapunov_cond=np.inf)


def test_a_small_kappa_does_not_mean_stability():
    found = diagnose(on_one_feature([1, 1], [-2, -2], [0.5, 0.5]))
    check(found, spectral_radius=1.8, sigma_min=2.8, kappa=-1.8, shift=4, lyapunov_norm=np.inf)


def test_a_star_of_states():
    found = diagnose(one_hot(EYE[[4] * 5]), gamma=0.99)
    norm = 1 + 5 * 0.99**2 / (1 - 0.99**2)
    check(found, spectral_radius=0.99, shift=5, kappa=0.99 * (1 + 5**0.5) / 2)
    check(found, lyapunov_norm=norm, lyapunov_cond=norm)


@pytest.mark.parametrize("following", [EYE, np.roll(EYE, 1, 0), np.full((5, 5), 0.2)])
def test_a_chain_that_never_ends_is_singular_at_gamma_one(following):
    check(diagnose(one_hot(following), gamma=1.0), spectral_radius=1, sigma_min=0, lyapunov_norm=np.inf)


def test_sigma_min_is_resolved_far_below_the_root_of_rounding_error():
    found = diagnose(one_hot(np.full((5, 5), 0.2)), gamma=1 - 1e-11)
    assert found.sigma_min == pytest.approx(1e-11, rel=1e-3, abs=0)


def test_no_successor_or_no_discount_gives_the_identity():
    for found in diagnose(one_hot(0 * EYE)), diagnose(one_hot(EYE), gamma=0.0):
        check(found, spectral_radius=0, sigma_min=1, lyapunov_norm=1, lyapunov_cond=1, kappa=0, leak=0)


@pytest.mark.parametrize("ridge", [0.0, 1e-8, 0.3])
@pytest.mark.parametrize("seed", range(6))
def test_random_rows_match_scipy(seed, ridge):
    x, y, r, ended = reference.random_rows(seed)
    rng = np.random.default_rng(seed)
    rows = x, y @ (EYE + 0.25 * seed * rng.standard_normal((5, 5))), r, ended, rng.exponential(size=200)
    check(diagnose(offjax.moments(*rows), 0.99, ridge), rank=5, leak=0, **by_scipy(rows, 0.99, ridge))


def test_ill_conditioned_network_features_match_scipy():
    rows = reference.network_rows(0, d=70)
    m = offjax.moments(*rows)
    for ridge in (1e-1, 1e-3):
        check(offjax.diagnose(m, 0.99, ridge), rtol=1e-6, **by_scipy(rows, 0.99, ridge))


@pytest.mark.parametrize(("stay", "stable"), [(0.5, True), (1.01 / 0.9, False)])
def test_a_long_jordan_chain(stay, stable):
    rows = np.eye(70), stay * np.eye(70) + 0.5 * np.eye(70, k=1), np.ones(70), np.zeros(70, bool)
    found, expected = offjax.diagnose(offjax.moments(*rows), 0.9, 0.0), by_scipy(rows, 0.9, 0)
    assert np.isfinite(found.lyapunov_norm) == stable
    check(found, **expected | {"spectral_radius": 0.9 * stay})


@pytest.mark.parametrize("seed", range(3))
def test_a_change_of_basis_with_redundant_features_changes_nothing(seed):
    x, y, r, ended = reference.random_rows(seed, d=3)
    basis = np.random.default_rng(seed).standard_normal((3, 5))
    found = diagnose(offjax.moments(x @ basis, y @ basis, r, ended), start=x[:5] @ basis)
    check(found, rank=3, scaled_rank=3, leak=0, start_leak=0, **by_scipy((x, y, r, ended), 0.9, 0))
    first = x[:5].astype(float)
    check(
        found, start_shift=scipy.linalg.eigvalsh(first.T @ first / 5, reference.means(x, y, r, ended)[0])[-1]
    )


def test_a_leak_makes_the_shift_infinite_while_the_radius_looks_healthy():
    m = one_hot(np.eye(5, k=1), weight=[1.0, 1.0, 1.0, 1.0, 0.0])
    check(diagnose(m), rank=4, leak=0.25, shift=np.inf, spectral_radius=0, start_leak=0.2, start_shift=np.inf)
    for ridge in (1e-3, 1e-6):
        check(diagnose(m, ridge=ridge), rank=4, leak=0.25, shift=0.25 / ridge, start_shift=0.2 / ridge)


def test_one_start_vector():
    found = offjax.diagnose(one_hot(EYE, weight=[0.1, 0.2, 0.3, 0.2, 0.2]), 0.9, 0.0, start=[1, 0, 1, 0, 0])
    check(found, start_shift=1 / 0.1 + 1 / 0.3, start_leak=0)


def test_the_rank_counts_a_feature_that_is_merely_small():
    x, y, r, ended = ROWS
    scale = np.array([[1, 1, 1e-7, 1, 0]])
    check(diagnose(offjax.moments(x * scale, y * scale, r, ended)), rank=4, scaled_rank=4)


def test_a_broken_start_spoils_only_its_own_numbers():
    found = diagnose(offjax.moments(*ROWS), start=EYE * np.nan)
    check(found, start_shift=np.nan, start_leak=np.nan, **by_scipy(ROWS, 0.9, 0))


def test_a_batch_equals_its_cells_alone_and_bad_cells_stay_apart():
    x, y, r, ended = ROWS
    good = offjax.moments(*ROWS)
    parts = [good, one_hot(3 * EYE), one_hot(EYE / 0.9), offjax.moments(x * np.nan, y, r, ended), 0.0 * good]
    ridges = np.array([0.0, 0.1])
    batched = jax.vmap(lambda m: diagnose(m, 0.9, ridges))(offjax.stack(parts))._asdict()
    batched = jax.device_get(batched)
    for i, j in np.ndindex(3, 2):
        check(diagnose(parts[i], 0.9, ridges[j]), **{name: value[i, j] for name, value in batched.items()})
    assert all(np.isnan(batched[name][3:]).all() for name in SPECTRAL)
    assert not batched["rank"][3:].any()


def test_a_start_of_the_wrong_width_is_named():
    with pytest.raises(ValueError, match=r"start must have shape \(rows, 5\)"):
        diagnose(one_hot(EYE), start=np.ones((2, 4)))
