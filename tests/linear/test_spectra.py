import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from offjax.linear import spectra

D = 100
radius = jax.jit(spectra.spectral_radius)
lyapunov = jax.jit(spectra.lyapunov)
extremes = jax.jit(spectra.extreme_eigenvalues)


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def padded(*blocks):
    matrix = scipy.linalg.block_diag(*blocks)
    return np.pad(matrix, (0, D - len(matrix)))


def disguised(matrix):
    basis = np.eye(D) + 0.05 * np.random.default_rng(0).standard_normal((D, D))
    return basis @ matrix @ np.linalg.inv(basis)


def turn(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def cycle(length):
    return np.roll(np.eye(length), 1, 0)


def jordan(size, step=1.0):
    return np.eye(size) + step * np.eye(size, k=1)


RADIUS_ONE = {
    "one real eigenvalue": disguised(np.diag(np.linspace(-0.9, 1, D))),
    "opposite pair": disguised(np.diag(np.linspace(-1, 1, D))),
    "complex pair": disguised(padded(turn(1.0), 0.99 * turn(2.0), 0.9)),
    "nearly real pair": disguised(padded(turn(1e-6), 0.5)),
    "close race": disguised(padded(1, 1 - 1e-6, (1 - 2e-6) * turn(0.3))),
    "double eigenvalue and a faint pair": padded(1, 1, 1e-4 * turn(np.pi / 2)),
    "identity": np.eye(D),
    "cycle whose traces cancel": padded(cycle(3), 0.98),
    "long cycle": cycle(D),
    **{f"jordan {size}": padded(jordan(size)) for size in (2, 3, 8, 50, 100)},
    "steep jordan": padded(jordan(4, 1e6)),
    "lower jordan beside a rival": padded(jordan(60).T, 0.999),
    "root behind a long transient": padded(0.99 * jordan(90, 10.0), 1),
}


@pytest.mark.parametrize("name", RADIUS_ONE)
def test_radius_of_a_chosen_spectrum(name):
    for size in (1e-3, 0.9999, 1.0001, 50.0):
        assert radius(size * RADIUS_ONE[name]) == pytest.approx(size, rel=1e-7)


@pytest.mark.parametrize("matrix", [np.zeros((D, D)), np.eye(D, k=1), np.triu(np.ones((D, D)), 1)])
def test_radius_of_a_nilpotent_matrix_is_zero(matrix):
    assert radius(matrix) == 0


@pytest.mark.parametrize("seed", range(20))
def test_radius_of_a_random_matrix_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((D, D)) * (rng.random((D, D)) < [1, 0.03][seed % 2])
    assert radius(matrix) == pytest.approx(np.abs(scipy.linalg.eigvals(matrix)).max(), rel=1e-8)


def test_lyapunov_matches_scipy():
    matrix = 0.999 * RADIUS_ONE["complex pair"]
    solution, converged = lyapunov(matrix, True)
    assert converged
    assert_allclose(solution, scipy.linalg.solve_discrete_lyapunov(matrix.T, np.eye(D)), atol=1e-8)


@pytest.mark.parametrize("size", [1.0, 1.0001, 2.0])
def test_lyapunov_does_not_converge_without_stability(size):
    assert not lyapunov(size * cycle(D), True)[1]


@pytest.mark.parametrize(
    "matrix",
    [
        np.random.default_rng(0).standard_normal((D, D)),
        1e-100 * np.random.default_rng(1).standard_normal((D, D)),
        1e200 * np.random.default_rng(2).standard_normal((D, D)),
        disguised(np.diag(np.logspace(-8, 8, D))),
        np.diag(np.arange(D) - 200.0),
        np.zeros((D, D)),
        np.ones((D, D)),
        cycle(D),
    ],
)
def test_extreme_eigenvalues_match_scipy(matrix):
    assert D >= spectra.BISECTION_SIZE
    expected = scipy.linalg.eigvalsh((matrix + matrix.T) / 2)[[0, -1]]
    assert_allclose(extremes(matrix), expected, rtol=0, atol=1e-14 * np.abs(expected).max())
