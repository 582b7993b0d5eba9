import copy
import pickle

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import offjax

pytestmark = pytest.mark.filterwarnings("error")

ROWS = reference.random_rows(0)


def assert_same(first, second):
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert a.dtype == b.dtype == np.float64
        assert_allclose(a, b, rtol=1e-12, atol=1e-12, equal_nan=False)


def test_two_rows_by_hand():
    m = offjax.moments([[1, 2], [0, 1]], [[3, 0], [5, 5]], [1, -2], terminated=[0, 1], weight=[2, 3])
    assert_array_equal(m.cov, [[2, 4], [4, 11]])
    assert_array_equal(m.cross, [[6, 0], [12, 0]])
    assert_array_equal(m.next_cov, [[18, 0], [0, 0]])
    assert_array_equal(m.reward, [2, -2])
    assert_array_equal(m.count, 5)


@pytest.mark.parametrize("n", [200, 2048, 2500])
def test_whole_and_partial_chunks_match_numpy(n):
    rows = *reference.random_rows(1, n), np.random.default_rng(1).exponential(size=n)
    *sums, count = map(np.asarray, jax.tree.leaves(offjax.moments(*rows)))
    assert count == pytest.approx(rows[-1].sum(), rel=1e-13)
    for total, mean in zip(sums, reference.means(*rows), strict=True):
        assert_allclose(total / count, mean, atol=1e-14)


@pytest.mark.parametrize("seed", range(5))
def test_moments_add_scale_and_mix_as_their_rows_do(seed):
    first, second = reference.random_rows(seed), reference.random_rows(seed + 100)
    share = np.random.default_rng(seed).exponential()
    joined = [np.concatenate(pair) for pair in zip(first, second, strict=True)]
    expected = offjax.moments(*joined, weight=np.repeat([1, share], 200))
    parts = [offjax.moments(*first), offjax.moments(*second)]
    assert_same(parts[0] + share * parts[1], expected)
    assert_same(sum([parts[1] * share, parts[0]]), expected)
    assert_same(offjax.mix(offjax.stack(parts), [1, share]), expected)


def test_next_features_of_terminal_rows_are_never_read():
    x, y, r, ended = ROWS
    assert ended.any()
    spoiled = offjax.moments(x, np.where(ended[:, None], np.nan, y), r, ended)
    assert_same(spoiled, offjax.moments(x, np.where(ended[:, None], 0, y), r))


def test_rows_of_weight_zero_are_never_read():
    x, y, r, ended = ROWS
    weight = np.where(np.arange(200) % 7, 1.0, 0.0)
    spoiled = [column.copy() for column in (x, y, r)]
    for column, junk in zip(spoiled, (np.nan, np.inf, np.nan), strict=True):
        column[weight == 0] = junk
    assert_same(offjax.moments(*spoiled, ended, weight), offjax.moments(*ROWS, weight))


def test_a_broken_part_spoils_only_the_mixtures_that_use_it():
    x, y, r, ended = ROWS
    good = offjax.moments(*ROWS)
    mixed = offjax.mix(offjax.stack([good, offjax.moments(x * np.nan, y, r, ended)]), [[1, 0], [1, 1]])
    assert_same(jax.tree.map(lambda leaf: np.asarray(leaf)[0], mixed), good)
    assert np.isnan(np.asarray(mixed.cov)[1]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"phi": np.ones(3), "next_phi": np.ones(3)}, "phi and next_phi must share a shape"),
        ({"next_phi": np.ones((3, 1))}, "phi and next_phi must share a shape"),
        ({"reward": np.ones((3, 1))}, r"reward must have shape \(3,\)"),
        ({"terminated": np.ones(2)}, r"terminated must have shape \(3,\)"),
        ({"terminated": [0, 0.3, 1]}, "terminated must be 0 or 1, but is 0.3 in row 1"),
        ({"terminated": [0, 1, -1]}, "terminated must be 0 or 1, but is -1 in row 2"),
        ({"terminated": [np.nan, 1, 0]}, "terminated must be 0 or 1, but is nan in row 0"),
        ({"weight": 1.0}, r"weight must have shape \(3,\)"),
        ({"weight": [1, -1, 1]}, "weight must not be negative, but is -1 in row 1"),
    ],
)
def test_bad_rows_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        offjax.moments(**{"phi": np.ones((3, 2)), "next_phi": np.ones((3, 2)), "reward": np.ones(3)} | change)


def test_bad_arithmetic_is_named():
    m = offjax.moments(*ROWS)
    with pytest.raises(ValueError, match="5 and 1 features"):
        m + offjax.moments([[1.0]], [[1.0]], [1.0])
    with pytest.raises(ValueError, match="scale by one number"):
        m * np.ones(2)
    with pytest.raises(ValueError, match="do not match"):
        offjax.mix(offjax.stack([m, m]), [1, 1, 1])


def test_a_traced_flag_that_is_not_0_or_1_spoils_the_moments():
    x, y, r, ended = ROWS
    traced = jax.jit(offjax.moments)
    assert_same(traced(x, y, r, ended.astype("f4")), offjax.moments(*ROWS))
    assert np.isnan(traced(x, y, r, 0.3 * ended).cross).all()


@pytest.mark.parametrize("clone", [lambda m: pickle.loads(pickle.dumps(m)), copy.copy, copy.deepcopy])
def test_copies_are_exact_and_stay_so_through_jit(clone):
    m = offjax.moments(*ROWS)
    jax.tree.map(assert_array_equal, jax.jit(lambda m: m)(clone(m)), m)
    on_host = clone(jax.device_get(m))
    assert isinstance(on_host.cov, np.ndarray)
    assert_same(on_host, m)


@pytest.mark.parametrize(
    "use",
    [
        offjax.lstd,
        offjax.diagnose,
        lambda m: m + m,
        lambda m: 2 * m,
        lambda m: offjax.stack([m]),
        lambda m: offjax.mix(m, [1]),
    ],
)
def test_rounded_moments_are_refused(use):
    on_host = jax.device_get(offjax.moments(*ROWS))
    with pytest.raises(TypeError, match="rounded: cov is float32"):
        use(jax.device_put(on_host))
    with pytest.raises(TypeError, match="rounded: cov is float32"):
        jax.jit(use)(on_host)


def test_saved_moments_load_exactly_and_may_be_saved_over(tmp_path):
    m, path = offjax.moments(*ROWS), tmp_path / "saved"
    for one in m, offjax.stack([m, 2 * m]):
        one.save(path)
        jax.tree.map(assert_array_equal, jax.jit(lambda m: m)(offjax.Moments.load(path)), one)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "write", [lambda path: path.write_text("mine"), lambda path: np.savez(path, cov=np.eye(2))]
)
def test_a_foreign_file_is_neither_replaced_nor_read(tmp_path, write):
    write(path := tmp_path / "mine.npz")
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="does not hold saved moments"):
        offjax.moments(*ROWS).save(path)
    with pytest.raises(ValueError, match="was not written by"):
        offjax.Moments.load(path)
    assert path.read_bytes() == before
