import jax
import numpy as np
import pytest
import reference
import scipy.linalg
from numpy.testing import assert_allclose

import offjax
from offjax.linear.rows import CHUNK_ROWS

pytestmark = pytest.mark.filterwarnings("error")

EYE = np.eye(5)


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def by_numpy(x, y, r, ended, weight, ridge):
    cov, cross, _, b = reference.means(x, y, r, ended, weight)
    whitener = scipy.linalg.inv(scipy.linalg.sqrtm(cov + ridge * EYE))
    x, y, w = x @ whitener, np.where(ended[:, None], 0, y) @ whitener, weight / weight.sum()

    def variance(left, right):
        terms = np.einsum("ni,nj->nij", left, right)
        terms -= np.tensordot(w, terms, 1)
        return np.linalg.norm(np.einsum("n,nij,nkj->ik", w, terms, terms), 2)

    return [
        np.linalg.norm(x[w > 0], axis=1).max(),
        np.linalg.norm(y[w > 0], axis=1).max(),
        variance(x, x),
        max(variance(x, y), variance(y, x)),
        np.linalg.norm(np.sqrt(w)[:, None] * (y - x @ whitener @ cross @ whitener), 2),
        np.sqrt(w @ (r - x @ whitener @ b) ** 2),
    ]


def one_hot(following=EYE, weight=(0.2,) * 5, x=EYE, fitted_weight=None):
    rows = x, following, np.arange(5.0), np.zeros(5, bool)
    m = offjax.moments(EYE, *rows[1:], weight if fitted_weight is None else fitted_weight)
    return offjax.diagnose_rows(m, *rows, weight, ridge=0.0)


def test_rows_over_several_chunks_match_numpy_under_vmap():
    n, ridges, datasets = 2 * CHUNK_ROWS + 17, [0.0, 0.5], []
    for seed in range(2):
        x, y, r, ended = reference.random_rows(seed, n)
        weight = np.random.default_rng(seed).exponential(size=n)
        x[0], weight[0], y[ended], x[-1] = 100, 0, np.nan, 9
        datasets.append((x, y * np.float32(1 + 3 * seed), r, ended, weight))
    run = jax.vmap(lambda *rows: offjax.diagnose_rows(offjax.moments(*rows), *rows, ridge=ridges))
    found = np.array(run(*map(np.stack, zip(*datasets, strict=True))))
    for i, j in np.ndindex(2, 2):
        assert_allclose(found[:, i, j], by_numpy(*datasets[i], ridges[j]), rtol=1e-10)


def test_one_hot_features_are_complete_and_the_rarest_state_sets_the_leverage():
    found = one_hot(EYE[[1] * 5], weight=[0.04, 0.25, 0.31, 0.2, 0.2])
    assert_allclose([found.leverage, found.next_leverage, found.cov_variance], [5, 2, 24], rtol=1e-12)
    assert_allclose([found.completeness_residual, found.reward_residual], 0, atol=1e-14)


def test_merged_states_with_different_futures_are_not_complete():
    rows = EYE[[0, 0, 1, 1, 1]], EYE[[0, 1, 1, 1, 1]], [1.0, -1.0, 0.0, 0.0, 0.0], np.zeros(5, bool)
    weight = [0.25, 0.25, 0.5, 0.0, 0.0]
    found = offjax.diagnose_rows(offjax.moments(*rows, weight), *rows, weight, ridge=0.0)
    # Half of the mass misses by 1 on the worst function, (1, -1), and by 1 on the reward.
    assert_allclose([found.completeness_residual, found.reward_residual], 0.5**0.5, rtol=1e-12)


def test_next_features_outside_the_span_are_infinitely_far():
    found = one_hot(np.eye(5, k=1), weight=[0.25, 0.25, 0.25, 0.25, 0.0])
    assert_allclose(found, [2, np.inf, 3, np.inf, np.inf, 0], atol=1e-13)


def test_held_out_rows_outside_the_span_are_infinitely_far():
    found = one_hot(EYE[[0] * 5], fitted_weight=[0.25, 0.25, 0.25, 0.25, 0.0])
    assert_allclose(found, [np.inf, 2, np.inf, np.inf, 2 * 0.2**0.5, 4 * 0.2**0.5], rtol=1e-12)


def test_a_broken_row_gives_nan_unless_its_weight_is_zero():
    x = EYE * [[1], [1], [1], [1], [np.nan]]
    assert np.isnan(one_hot(x=x)).all()
    assert one_hot(x=x, weight=[0.25, 0.25, 0.25, 0.25, 0.0]).leverage == pytest.approx(2)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ((EYE[:, :4], EYE[:, :4], np.ones(5)), r"phi must have shape \(rows >= 1, 5\)"),
        ((EYE[:0], EYE[:0], np.ones(0)), r"phi must have shape \(rows >= 1, 5\)"),
        ((EYE, EYE, np.ones(4)), "reward must have shape"),
        ((EYE, EYE, np.ones(5), None, -np.ones(5)), "weight must not be negative"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(ValueError, match=message):
        offjax.diagnose_rows(offjax.Moments(EYE, EYE, EYE, np.ones(5), np.ones(())), *rows)
