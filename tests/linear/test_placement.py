"""Each side of every choice between a CPU and an accelerator, run on whatever device is here."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scipy.linalg
from numpy.testing import assert_allclose

import offjax
from offjax.linear import placement, spectra
from offjax.linear.moments import ACCELERATOR_CHUNK_ROWS, SYMMETRIC_SPLIT


@pytest.fixture(params=["cpu", "accelerator"])
def side(request, monkeypatch):
    """Tests that use it have shapes of their own for each side, so that no trace is cached already."""
    cpu = request.param == "cpu"
    monkeypatch.setattr(placement, "on_cpu", lambda: cpu)
    branch = "cpu" if cpu else "default"
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, **branches: branches[branch](*args))
    with jax.enable_x64(True):
        yield int(cpu)


@pytest.mark.parametrize(("n", "d"), [(ACCELERATOR_CHUNK_ROWS + 5, 2), (50, SYMMETRIC_SPLIT + 1)])
def test_moments(side, n, d):
    rows = reference.random_rows(0, n + side, d)
    *sums, count = map(np.asarray, jax.tree.leaves(offjax.moments(*rows)))
    for total, mean in zip(sums, reference.means(*rows), strict=True):
        assert_allclose(total / count, mean, atol=1e-13)


def test_batched_fits_and_diagnostics(side):
    datasets, ridges = [reference.random_rows(seed, d=13 + side) for seed in range(2)], np.array([0.1, 0])
    stacked = offjax.stack([offjax.moments(*rows) for rows in datasets])
    fit, found = jax.vmap(lambda m: (offjax.lstd(m, 0.9, ridges), offjax.diagnose(m, 0.9, ridges)))(stacked)
    for i, j in np.ndindex(2, 2):
        cov, cross, following, _ = reference.means(*datasets[i])
        ridged = cov + ridges[j] * np.eye(len(cov))
        assert_allclose(fit.theta[i, j], reference.lstd(datasets[i], 0.9, ridges[j]), rtol=1e-9)
        assert_allclose(found.spectral_radius[i, j], np.abs(scipy.linalg.eigvals(0.9 * cross, ridged)).max())
        assert_allclose(found.shift[i, j], scipy.linalg.eigvalsh(following, ridged)[-1])


def test_extreme_eigenvalues(side):
    matrix = np.random.default_rng(0).standard_normal([spectra.BISECTION_SIZE + side] * 2)
    expected = scipy.linalg.eigvalsh(matrix + matrix.T)[[0, -1]] / 2
    assert_allclose(jax.jit(spectra.extreme_eigenvalues)(matrix), expected, rtol=1e-12)


def test_the_default_device_outranks_the_default_backend(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert not placement.on_cpu()
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        assert placement.on_cpu()


def lowered(platform, batch):
    """A batch of solves, as it would be compiled. Its size is also its number of features."""
    with jax.enable_x64(True):
        m = offjax.Moments(*(np.ones((batch,) * (1 + rank)) for rank in (2, 2, 2, 1, 0)))
        program = jax.jit(jax.vmap(lambda m: (offjax.lstd(m, ridge=[0.1, 0]), offjax.diagnose(m))))
        return program.trace(m).lower(lowering_platforms=(platform,)).as_text()


def test_a_cpu_beside_a_gpu_gets_no_batched_lapack_call(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    operands = re.findall(r"custom_call @lapack.* : \(tensor<([^>]*)>", lowered("cpu", 17))
    assert set(operands) == {"17x17xf64"}


def test_a_tpu_hands_its_solves_to_the_host():
    script = """
import jax
jax.config.update("jax_num_cpu_devices", 4)  # the host's work must not queue behind its caller
jax.default_backend = lambda: "tpu"
from test_placement import lowered
from test_precision import STACKED, check, values
assert "callback" not in lowered("cpu", 3)
jax.lax.platform_dependent = lambda *args, **branches: branches.get("tpu", branches.get("cpu"))(*args)
program = jax.jit(jax.vmap(values))
text = program.lower(*STACKED).as_text()
assert "callback" in text and "lapack" not in text
check(*program(*STACKED))
"""
    here = Path(__file__).parent
    paths = os.pathsep.join(map(str, [here, here.parent, Path(offjax.__file__).parents[1]]))
    environment = os.environ | {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, timeout=240)


def test_work_that_no_one_in_a_batch_needs_is_skipped():
    calls = []

    def doubled(x):
        jax.debug.callback(lambda: calls.append(None))
        return 2 * x

    run = jax.jit(jax.vmap(lambda x: placement.when(x < 0, lambda: doubled(x), x)))
    for given, expected, count in ([1, 2], [1, 2], 0), ([1, -2], [1, -4], 1):
        assert run(jnp.array(given)).tolist() == expected
        jax.effects_barrier()
        assert len(calls) == count
