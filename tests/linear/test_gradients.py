"""Derivatives against central differences of NumPy's and SciPy's answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scipy.linalg

import offjax

pytestmark = pytest.mark.filterwarnings("error")

X, Y, R, ENDED = reference.random_rows(4, n=60, d=4)
TURN = np.random.default_rng(0).standard_normal(X.shape).astype("f4")
RIDGES = np.array([0.25, 0.0])
MODES = {
    "forward": lambda f: jax.jacfwd(f),
    "reverse": lambda f: jax.jit(jax.jacrev(f)),
}


def rows_at(step, growth=1):
    return X + step * TURN, growth * Y - step * TURN[::-1], R + step, ENDED


def difference(expected, step=1e-5):
    return (expected(np.float64(step)) - expected(np.float64(-step))) / (2 * step)


def fits(step):
    m = offjax.moments(*rows_at(step))
    gamma, ridges = 0.75 + step, RIDGES.astype("f4") * (1 + step)
    return jnp.stack([offjax.lstd(m, gamma, ridges).theta, offjax.fqi(m, gamma, ridges, rounds=7).theta], 1)


def fits_by_numpy(step):
    arguments = [(rows_at(step), 0.75 + step, ridge * (1 + step)) for ridge in RIDGES]
    return np.array([[reference.lstd(*given), reference.fqi_path(*given, 7)[-1]] for given in arguments])


@pytest.mark.parametrize("mode", MODES)
def test_estimators(mode):
    np.testing.assert_allclose(MODES[mode](fits)(0.0), difference(fits_by_numpy), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("outer", "inner"), [(jax.jacfwd, jax.grad), (jax.grad, jax.jacfwd), (jax.grad, jax.grad)]
)
def test_second_derivatives_of_lstd(outer, inner):
    def total(step):
        return offjax.lstd(offjax.moments(*rows_at(step)), 0.75, 0.25).theta.sum()

    def slope(at):
        return difference(lambda step: reference.lstd(rows_at(at + step), 0.75, 0.25).sum())

    assert outer(inner(total))(0.0) == pytest.approx(difference(slope, 1e-4), rel=1e-4)


def diagnostics_by_scipy(rows, ridge):
    cov, cross, following, b = reference.means(*rows)
    eye = np.eye(len(b))
    whitener = scipy.linalg.inv(scipy.linalg.cholesky(cov + ridge * eye))
    fit = whitener.T @ cross @ whitener
    operator, x, y = 0.75 * fit, rows[0] @ whitener, np.where(ENDED[:, None], 0, rows[1]) @ whitener
    radius = np.abs(scipy.linalg.eigvals(operator)).max()
    sizes = scipy.linalg.eigvalsh(scipy.linalg.solve_discrete_lyapunov(operator.T, eye))
    return [
        radius,
        scipy.linalg.svdvals(eye - operator)[-1],
        scipy.linalg.eigvalsh(following, cov + ridge * eye)[-1],
        scipy.linalg.eigvalsh(operator + operator.T)[-1] / 2,
        sizes[-1] * (radius < 1),
        sizes[-1] / sizes[0] * (radius < 1),
        np.linalg.norm(y - x @ fit, 2) / len(x) ** 0.5,
        np.sqrt(np.mean((rows[2] - x @ whitener.T @ b) ** 2)),
        np.linalg.norm(x, axis=1).max(),
    ]


@pytest.mark.parametrize("mode", MODES)
def test_diagnostics_of_stable_and_unstable_cells(mode):
    def diagnostics(step, growth):
        rows, ridges = rows_at(step, growth), RIDGES.astype("f4") * (1 + step)
        m = offjax.moments(*rows)
        d, by_row = offjax.diagnose(m, 0.75, ridges), offjax.diagnose_rows(m, *rows, ridge=ridges)
        lyapunov = (jnp.where(d.spectral_radius < 1, size, 0) for size in (d.lyapunov_norm, d.lyapunov_cond))
        residuals = by_row.completeness_residual, by_row.reward_residual
        return jnp.stack(
            [d.spectral_radius, d.sigma_min, d.shift, d.kappa, *lyapunov, *residuals, by_row.leverage], 1
        )

    slopes = MODES[mode](diagnostics)
    for growth in 1.0, 4.0:
        expected = difference(
            lambda step, g=growth: np.array(
                [diagnostics_by_scipy(rows_at(step, g), r * (1 + step)) for r in RIDGES]
            )
        )
        assert expected[:, 4].all() == (growth == 1)
        np.testing.assert_allclose(slopes(0.0, growth), expected, rtol=1e-4, atol=1e-6)


def test_a_second_derivative_of_a_diagnostic_is_refused():
    m = offjax.moments(*rows_at(0))
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.grad(jax.grad(lambda ridge: offjax.diagnose(m, 0.9, ridge).shift))(0.1)
