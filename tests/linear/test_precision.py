import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference

import offjax

pytestmark = pytest.mark.filterwarnings("error")

DATASETS = [reference.network_rows(seed) for seed in range(2)]
STACKED = [np.stack(column) for column in zip(*DATASETS, strict=True)]


def values(x, y, r, terminated):
    halves = [
        offjax.moments(x[part], y[part], r[part], terminated[part]) for part in (np.s_[::2], np.s_[1::2])
    ]
    m = offjax.mix(offjax.stack([halves[0] + 0.3 * halves[1], halves[1] * 0.7]), jnp.ones(2))
    radius = offjax.diagnose(m, 0.9, 1e-8).spectral_radius
    return offjax.lstd(m, 0.9, 1e-8).theta, offjax.fqi(m, 0.9, 1e-8, rounds=200).theta, radius


def scanned(*rows):
    return jax.lax.scan(lambda _, one: (None, values(*one)), None, rows)[1]


NESTINGS = {
    "vmap": jax.vmap(values),
    "jit(vmap)": jax.jit(jax.vmap(values)),
    "vmap(jit)": jax.vmap(jax.jit(values)),
    "scan": scanned,
    "vmap(scan)": lambda *rows: [out[:, 0] for out in jax.vmap(scanned)(*(c[:, None] for c in rows))],
    "vmap(jit(vmap))": lambda *rows: [
        out[0] for out in jax.vmap(jax.jit(jax.vmap(values)))(*(c[None] for c in rows))
    ],
}


def check(lstd, fqi, radius):
    for i, rows in enumerate(DATASETS):
        expected = rows[0] @ reference.lstd(rows, 0.9, 1e-8)
        np.testing.assert_allclose(rows[0] @ np.asarray(lstd[i], float), expected, rtol=1e-3)
        np.testing.assert_allclose(rows[0] @ np.asarray(fqi[i], float), expected, rtol=1e-3)
        assert radius[i] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("nesting", NESTINGS)
def test_float64_inside_any_nesting(nesting):
    outputs = NESTINGS[nesting](*STACKED)
    assert {out.dtype for out in outputs} == {np.dtype("f4")}
    check(*outputs)


def test_with_x64_on_fits_are_float64():
    with jax.enable_x64(True):
        outputs = jax.vmap(jax.jit(values))(*STACKED)
    assert {out.dtype for out in outputs} == {np.dtype("f8")}
    check(*outputs)


def test_float32_sums_would_fail_on_these_rows():
    x = DATASETS[0][0]
    gram = (x.T @ x).astype(float) / len(x)
    assert np.linalg.eigvalsh(gram)[0] < -1e-8


def test_moments_accumulate_in_a_float32_scan_under_vmap():
    def total(x, y, r, terminated):
        def add(m, chunk):
            return m + offjax.moments(*chunk), None

        chunks = [column.reshape(4, -1, *column.shape[1:]) for column in (x, y, r, terminated)]
        return jax.lax.scan(add, offjax.moments(x[:0], y[:0], r[:0]), chunks)[0]

    m = jax.jit(jax.vmap(total))(*STACKED)
    assert m.cov.dtype == np.float64
    np.testing.assert_allclose(np.asarray(m.cross)[1] / 4000, reference.means(*DATASETS[1])[1], rtol=1e-12)


def test_numpy_float64_inputs_are_not_rounded():
    x = np.array([[1 + 1e-12]])
    m = offjax.moments(x, x, [1.0]) * np.float64(1 + 1e-11)
    assert np.asarray(m.cov).item() == pytest.approx(1 + 1.2e-11, abs=1e-15)


@pytest.mark.parametrize("estimator", ["lstd", "fqi"])
@pytest.mark.parametrize("transform", ["grad", "jit(grad)", "vmap(grad(jit))"])
def test_gradients_at_repeated_and_zero_eigenvalues(estimator, transform):
    x = np.eye(4, dtype="f4")[[0, 1, 2, 0, 1, 2]]
    y, r, ends = np.roll(x, 1, 0), np.arange(6, dtype="f4"), np.arange(6) == 5
    direction = np.random.default_rng(0).standard_normal(x.shape).astype("f4")

    def loss(step):
        m = offjax.moments(x + step * direction, y - step * direction, r + step, ends)
        fit = offjax.lstd(m, 0.9, 0.1 + step) if estimator == "lstd" else offjax.fqi(m, 0.9, 0.1 + step, 7)
        return fit.theta.sum()

    def expected(step):
        rows = (
            x + step * direction.astype(float),
            y - step * direction.astype(float),
            r + np.float64(step),
            ends,
        )
        if estimator == "lstd":
            return reference.lstd(rows, 0.9, 0.1 + step).sum()
        return reference.fqi_path(rows, 0.9, 0.1 + step, 7)[-1].sum()

    gradient = {
        "grad": lambda: jax.grad(loss)(0.0),
        "jit(grad)": lambda: jax.jit(jax.grad(loss))(0.0),
        "vmap(grad(jit))": lambda: jax.vmap(jax.grad(jax.jit(loss)))(jnp.zeros(2))[1],
    }[transform]()
    assert gradient == pytest.approx((expected(1e-6) - expected(-1e-6)) / 2e-6, rel=1e-4)


def test_import_touches_nothing():
    script = """
import sys, jax
from jax._src import xla_bridge
settings = dict(jax.config.values)
before = set(sys.modules)
import offjax
offjax.moments, offjax.fqi, offjax.lstd, offjax.diagnose, offjax.jackknife
assert jax.config.values == settings and not xla_bridge.backends_are_initialized()
extra = [name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names]
assert all(name == "offjax" or name.startswith(("offjax.linear", "jax.")) for name in extra), extra
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_gradients_through_moments_that_a_vmap_shares(wrap):
    def total(x):
        m = offjax.moments(x, 0.5 * x, jnp.ones(1))
        return jax.vmap(wrap(lambda gamma: offjax.lstd(m, gamma, 1e-9).theta[0]))(jnp.array([0.5, 1])).sum()

    with warnings.catch_warnings(action="ignore"):  # JAX says that it sums the cotangents in float32
        slope = wrap(jax.grad(total))(jnp.array([[2.0]])).item()
    assert slope == pytest.approx(-(4 / 3 + 2) / 4)  # theta is 1 / (x (1 - gamma / 2))
