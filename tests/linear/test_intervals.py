import jax
import numpy as np
import pytest
import reference
import scipy.stats
from numpy.testing import assert_allclose

import offjax

pytestmark = pytest.mark.filterwarnings("error")

BLOCKS = [reference.random_rows(seed) for seed in range(6)]


def stacked(blocks=BLOCKS):
    return offjax.stack([offjax.moments(*rows) for rows in blocks])


def theta(m):
    return offjax.lstd(m, 0.9, 0.1).theta


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_for_a_mean_it_is_the_student_interval(level):
    samples = np.random.default_rng(0).standard_normal(6)
    blocks = stacked([(np.eye(1, 5), np.zeros((1, 5)), [sample]) for sample in samples])
    found = offjax.jackknife(lambda m: offjax.lstd(m, 0.9, 0.0).theta[0], blocks, level)
    expected = scipy.stats.ttest_1samp(samples, 0).confidence_interval(level)
    assert_allclose(found, [samples.mean(), *expected, scipy.stats.sem(samples)], rtol=1e-5)


def test_it_equals_refitting_without_each_block():
    def refit(blocks):
        return reference.lstd([np.concatenate(column) for column in zip(*blocks, strict=True)], 0.9, 0.1)

    refits = np.array([refit(BLOCKS[:i] + BLOCKS[i + 1 :]) for i in range(6)])
    found = jax.jit(lambda blocks: offjax.jackknife(theta, blocks))(stacked())
    assert_allclose(found.value, refit(BLOCKS), rtol=1e-5)
    assert_allclose(found.standard_error, np.sqrt(5 / 6 * ((refits - refits.mean(0)) ** 2).sum(0)), rtol=1e-5)


def test_the_estimate_is_called_once():
    calls = []
    offjax.jackknife(lambda m: calls.append(m) or theta(m), stacked())
    assert len(calls) == 1


def test_it_says_what_it_covers():
    assert "sampling noise only" in str(offjax.jackknife(theta, stacked()))


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="two or more blocks"):
        offjax.jackknife(theta, offjax.moments(*BLOCKS[0]))
    with pytest.raises(ValueError, match="two or more blocks"):
        offjax.jackknife(theta, stacked(BLOCKS[:1]))
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        offjax.jackknife(theta, stacked(), level=95)
