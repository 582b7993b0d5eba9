import jax
import numpy as np
import pytest
import reference

import offjax
from offjax.linear.float32_sums import add_rows, to_moments, zero_sums


def unlike_at_first():
    """The first rows hardly move, so they span far fewer directions than the rest."""
    rows = reference.network_rows(0, n=14_000)
    return tuple(np.concatenate([np.tile(c[:4], (1000, *[1] * (c.ndim - 1))), c]) for c in rows)


def float32_rows(seed, n):
    x, y, r, ends = reference.random_rows(seed, n=n)
    return x.astype("f4"), y.astype("f4"), r.astype("f4"), ends


@pytest.mark.parametrize(
    "rows", [reference.network_rows(1, n=12_000), unlike_at_first()], ids=["even", "late"]
)
def test_float32_sums_match_float64_at_a_tiny_ridge(rows):
    m, x = offjax.float32_moments(*rows), rows[0].astype(float)
    with jax.enable_x64(True):
        fits = offjax.lstd(m, 0.99, 1e-8), offjax.fqi(m, 0.99, 1e-8)
    expected = reference.lstd(rows, 0.99, 1e-8), reference.fqi_path(rows, 0.99, 1e-8, 1000)[-1]
    for fit, theta in zip(fits, expected, strict=True):
        np.testing.assert_allclose(x @ np.asarray(fit.theta), x @ theta, rtol=1e-3)


def test_weights_ends_and_dead_features():
    x, y, r, ends = reference.random_rows(0, n=4500)
    x[:, 0], y[ends], weight = 0, np.nan, np.arange(4500) % 3
    x[weight == 0] = np.inf
    m = offjax.whitened_moments(x, y, r, ends, weight)
    x[weight == 0] = 0
    for found, expected in zip(
        (m.cov, m.cross, m.next_cov, m.reward), reference.means(x, y, r, ends, weight), strict=True
    ):
        np.testing.assert_allclose(np.asarray(found) / weight.sum(), expected, atol=1e-6)


@pytest.mark.parametrize("unit", [2.0**-90, 1.0, 2.0**90])
def test_sums_of_23_bit_features_are_exact_in_any_units(unit):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-(2**23) + 1, 2**23, (2, 5000, 4))
    x[:, 0] = 2**23 - 2**15 - 2**7 - 1  # every slice at its largest
    x[:2000, 1] //= 4096  # the peak grows along the way
    m = to_moments(jax.jit(add_rows)(zero_sums(4), x * unit, y * 1.0, y[:, 0] * 1.0))
    size = 5000 * 2.0**46
    np.testing.assert_allclose(m.cov / unit**2, x.T @ x, rtol=0, atol=2e-14 * size)
    np.testing.assert_allclose(m.cross / unit, x.T @ y, rtol=0, atol=2e-14 * size)
    assert m.count == 5000


def test_a_job_does_not_depend_on_its_batch_mates_and_broken_rows_show():
    jobs = [float32_rows(seed, 1500) for seed in range(3)]
    jobs[1][0][7, 0], jobs[2][2][7] = np.nan, np.inf
    zero = zero_sums(jobs[0][0].shape[1])
    together = to_moments(
        jax.vmap(lambda *rows: add_rows(zero, *rows))(*map(np.stack, zip(*jobs, strict=True)))
    )
    alone = to_moments(add_rows(zero, *jobs[0]))
    jax.tree.map(lambda batch, one: np.testing.assert_array_equal(batch[0], one), together, alone)
    assert np.isnan(together.cov[1, 0]).all()
    assert not np.isfinite(together.reward[2]).any()


def test_no_rows_give_empty_moments():
    assert not to_moments(add_rows(zero_sums(2), np.ones((0, 2)), np.ones((0, 2)), np.ones(0))).count


@pytest.mark.parametrize("x64", [False, True])
def test_a_tpu_is_given_no_float64(x64):
    rows = *float32_rows(0, 1500), np.ones(1500, "f4")
    with jax.enable_x64(x64):
        traced = jax.jit(add_rows).trace(zero_sums(rows[0].shape[1]), *rows)
        assert "f64" not in traced.lower(lowering_platforms=("tpu",)).as_text()
