"""A feature's units change no value at ridge 0, and lose no direction at any ridge."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import offjax

pytestmark = pytest.mark.filterwarnings("error")

EYE = np.eye(5)
UNITS = pytest.mark.parametrize(
    "units", [[1, 1, 1e-7, 1, 1], [1e8, 1, 1, 1e4, 1], [1e-30, 1e30, 1, 1e-9, 1e9], [1e-20] * 5], ids=str
)


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def in_units(rows, units):
    x, y, *rest = rows
    return x * np.array(units, float), y * np.array(units, float), *rest


def thetas(m, ridge=0.0):
    return np.stack([offjax.lstd(m, 0.9, ridge).theta, offjax.fqi(m, 0.9, ridge).theta])


@UNITS
def test_values_and_diagnostics_at_ridge_zero(units):
    plain = reference.random_rows(0)
    rows = in_units(plain, units)
    m, plain_m = offjax.moments(*rows), offjax.moments(*plain)
    assert_allclose(thetas(m) * units, [reference.lstd(plain, 0.9, 0)] * 2, rtol=1e-11)
    found = offjax.diagnose(m, 0.9, 0.0, rows[0][:5])
    assert (found.rank, found.leak) == (5, 0)
    assert_allclose(found, offjax.diagnose(plain_m, 0.9, 0.0, plain[0][:5].astype(float)), rtol=1e-7)
    assert_allclose(
        offjax.diagnose_rows(m, *rows, ridge=0.0),
        offjax.diagnose_rows(plain_m, *in_units(plain, 1), ridge=0.0),
    )


@UNITS
def test_each_ridge_of_an_array_matches_numpy(units):
    plain, ridges = reference.random_rows(1), np.array([1e-4, 0, 1e6, 1e-12])
    cov, cross, _, b = reference.means(*plain)
    # In the plain features' terms, units only change how much ridge each one gets.
    expected = [np.linalg.solve(cov + np.diag(r / np.square(units)) - 0.9 * cross, b) for r in ridges]
    found = thetas(offjax.moments(*in_units(plain, units)), ridges) * units
    assert_allclose(found, [expected] * 2, atol=1e-6)


@UNITS
def test_dead_and_repeated_features_beside_others_of_any_size(units):
    x, y, r, ended = plain = reference.random_rows(2, d=3)
    padding = np.eye(3)[:, [0, 0, 1, 2, 1]] * [1, -3, 1, 1, 0]
    rows = in_units((x @ padding, y @ padding, r, ended), units)
    m = offjax.moments(*rows)
    assert_allclose(thetas(m) @ rows[0].T, [x @ reference.lstd(plain, 0.9, 0)] * 2, atol=1e-8)
    found = offjax.diagnose(m, 0.9, 0.0, rows[0][:5])
    assert found.rank == 3
    assert found.leak < 1e-12
    assert np.isfinite(found.shift)


@UNITS
@pytest.mark.parametrize("unvisited", range(5))
def test_units_cannot_hide_a_leak(units, unvisited):
    rows = in_units((EYE, np.roll(EYE, 1, 1), np.ones(5), None, 1 - EYE[unvisited]), units)
    found = offjax.diagnose(offjax.moments(*rows), 0.9, 0.0, rows[0])
    assert (found.rank, found.shift) == (4, np.inf)
    assert min(found.leak, found.start_leak) > 1e-7


def test_with_a_leak_ridge_zero_is_the_limit_of_small_ridges():
    features = np.random.default_rng(0).standard_normal((5, 5)) * [1, 10, 1, 0.1, 1]
    rows = features[:3], features[[1, 3, 4]], np.arange(3.0), np.zeros(3, bool)
    assert_allclose(thetas(offjax.moments(*rows)), [reference.lstd(rows, 0.9, 1e-9)] * 2, rtol=1e-4)


def test_a_spectrum_with_no_gap_is_cut_in_the_same_place():
    rng = np.random.default_rng(0)
    state, waves, phases = rng.normal(size=(2000, 2)), rng.normal(size=(2, 80)) / 2, rng.uniform(0, 7, 80)
    after = 0.9 * state + 0.19**0.5 * rng.normal(size=state.shape)
    plain = np.cos(state @ waves + phases), np.cos(after @ waves + phases), state[:, 0]
    rows = in_units(plain, 10 ** rng.uniform(-6, 6, 80))
    values = [one[0] @ offjax.lstd(offjax.moments(*one), 0.9, 0.0).theta for one in (plain, rows)]
    assert_allclose(*values, atol=1e-3 * np.abs(values[0]).max())


def test_in_a_batch_only_those_that_need_it_are_solved_alone():
    rows, ridges = reference.random_rows(3), np.array([1e-4, 0, 1e6, 1e-12])
    parts = [offjax.moments(*in_units(rows, units)) for units in ([1] * 5, [1e8, 1, 1, 1, 1])]
    together = jax.vmap(lambda m: offjax.lstd(m, 0.9, ridges).theta)(offjax.stack(parts))
    assert_allclose(together, [offjax.lstd(part, 0.9, ridges).theta for part in parts], rtol=1e-9)
