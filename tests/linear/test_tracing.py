"""What JAX sees of the kernels."""

import jax
import numpy as np
import pytest
import reference

import offjax
from offjax.linear import system

pytestmark = pytest.mark.filterwarnings("error")

# A width that no other test uses, so that no trace is cached already.
ROWS = reference.random_rows(0, n=30, d=11)


def mixture(rows):
    m = offjax.moments(*rows)
    return offjax.mix(offjax.stack([m + 0.5 * m, m]), [1, 2])


def analyses(rows, gamma, ridge):
    m = mixture(rows)
    return (
        offjax.diagnose(m, gamma, ridge, start=rows[0]),
        offjax.diagnose_rows(m, *rows, ridge=ridge),
        offjax.decompose_error(m, rows[0][0], gamma, ridge, rounds=5),
        jax.vmap(lambda share: offjax.sampling_errors(m * share, m, gamma))(ridge),
        offjax.likely_errors(m, offjax.diagnose_rows(m, *rows, ridge=0), np.arange(1, 4), gamma),
    )


def fits(rows, gamma, ridge):
    m, errors = mixture(rows), offjax.SamplingErrors(ridge, 0.1)
    return (
        offjax.lstd(m, gamma, ridge),
        offjax.fqi(m, gamma, ridge, rounds=5, every=2),
        offjax.fqi_bounds(m, errors, gamma, rounds=5),
        offjax.lstd_bounds(m, errors, gamma),
    )


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(("kernels", "promotion"), [(analyses, "strict"), (fits, "strict")])
def test_strict_promotion_and_the_callers_float_type(kernels, promotion, x64):
    with jax.enable_x64(x64), jax.numpy_dtype_promotion(promotion), jax.numpy_rank_promotion("raise"):
        results = jax.tree.leaves(jax.eval_shape(kernels, (*ROWS, np.ones(30, "f4")), 0.9, np.ones(3, "f4")))
    assert {leaf.dtype.name for leaf in results} - {"int32", "bool"} == {"float64" if x64 else "float32"}
    assert {leaf.shape[0] for leaf in results} == {3}


@pytest.mark.parametrize("kernel", [offjax.lstd, offjax.fqi, offjax.diagnose])
def test_new_values_are_not_traced_again(kernel, monkeypatch):
    traces, build = [], system.System
    monkeypatch.setattr(system, "System", lambda *fields: traces.append(None) or build(*fields))
    m = offjax.moments(*ROWS)
    kernel(m, 0.9, 0.1)
    first = len(traces)
    for gamma, ridge in (0.5, 0.0), (1, 0), (np.float64(0.99), 1e-8):
        kernel(2.0 * m, gamma, ridge)
    assert 1 <= first == len(traces) <= 2
