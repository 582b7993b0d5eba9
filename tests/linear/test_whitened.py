import jax
import numpy as np
import pytest
import reference

import offjax


def unlike_at_first():
    """The first rows hardly move, so they span far fewer directions than the rest."""
    rows = reference.network_rows(0, n=12_000)
    return tuple(np.concatenate([np.tile(c[:4], (1000, *[1] * (c.ndim - 1))), c]) for c in rows)


@pytest.mark.parametrize(
    "rows", [reference.network_rows(1, n=12_000), unlike_at_first()], ids=["even", "late"]
)
def test_float32_sums_match_float64_at_a_tiny_ridge(rows):
    m, x = offjax.whitened_moments(*rows), rows[0].astype(float)
    with jax.enable_x64(True):
        fits = offjax.lstd(m, 0.99, 1e-8), offjax.fqi(m, 0.99, 1e-8)
    expected = reference.lstd(rows, 0.99, 1e-8), reference.fqi_path(rows, 0.99, 1e-8, 1000)[-1]
    for fit, theta in zip(fits, expected, strict=True):
        np.testing.assert_allclose(x @ np.asarray(fit.theta), x @ theta, rtol=1e-3)


def test_weights_ends_and_dead_features():
    x, y, r, ends = reference.random_rows(0, n=4500)
    x[:, 0], y[ends], weight = 0, np.nan, np.arange(4500) % 3
    m = offjax.whitened_moments(x, y, r, ends, weight)
    for found, expected in zip(
        (m.cov, m.cross, m.next_cov, m.reward), reference.means(x, y, r, ends, weight), strict=True
    ):
        np.testing.assert_allclose(np.asarray(found) / weight.sum(), expected, atol=1e-5)
