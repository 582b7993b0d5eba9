import numpy as np

import offjax

RIDGES = [1e-1, 1e-2, 1e-4, 1e-8]


def test_fqi_never_takes_an_unstable_ridge_when_a_stable_one_exists():
    rng = np.random.default_rng(0)
    radius, status, error = rng.uniform(0.8, 1.2, (500, 4)), rng.random((500, 4)) < 0.2, rng.random((500, 4))
    stable = (radius < 1) & ~status
    chosen = offjax.choose_fqi_ridge(RIDGES, status, radius, error)
    np.testing.assert_array_equal(stable[np.arange(500), chosen], stable.any(1))


def test_with_nothing_stable_fqi_takes_the_least_radius():
    assert offjax.choose_fqi_ridge(RIDGES, [1] * 4, [1.5, 1.1, np.nan, 3], [1] * 4) == 1


def test_lstd_skips_singular_and_poorly_fitting_ridges():
    assert offjax.choose_lstd_ridge(RIDGES, [0, 0, 0, 2], [9, 1, 1.1, 0.5]) == 2
    assert offjax.choose_lstd_ridge(RIDGES, [0, 0, 0, 0], [9, 1, 50, np.nan]) == 1
