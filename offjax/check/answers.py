"""Results on this machine's devices, beside answers found another way. Each check returns what it saw."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xarray as xr
from etils import epath

import offjax
from offjax.envs.lanes import Stepper
from offjax.study.loading import load_config
from offjax.study.run import sweep_in
from offjax.study.runtime.devices import Devices
from offjax.study.runtime.progress import Advance, Progress, StoppedError

GAMMA, RIDGE = 0.99, 1e-8
SMALL_SWEEP = {
    "seeds": 2,
    "limit": 50,
    "gamma": 0.8,
    "rows": 20_000,
    "ratios": [1],
    "ridges": [1e-4],
    "rounds": 100,
    "features": ["neural"],
    "truth": {"states": 20, "episodes": 10, "within": 10},
    "train": {"steps": 400, "hidden": [16], "batch": 32, "lanes": 8, "updates": 2, "snapshots": 2},
}


class CheckFailedError(Exception):
    """A result is not what it should be."""


def within(error: float, limit: float, what: str) -> str:
    if not error <= limit:
        raise CheckFailedError(f"{what} is {error:.1e}, above {limit:g}")
    return f"{what} {error:.1e}"


def _hard_rows() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Smooth features of two numbers, whose covariance is as ill-conditioned as a trained network's."""
    rng = np.random.default_rng(0)
    state, waves, phases = rng.normal(size=(20_000, 2)), rng.normal(size=(2, 100)) / 2, rng.uniform(0, 7, 100)
    after = 0.9 * state + 0.19**0.5 * rng.normal(size=state.shape)
    phi, next_phi = (np.cos(x @ waves + phases).astype(np.float32) for x in (state, after))
    return phi, next_phi, state[:, 0].astype(np.float32)


def _error_beside_numpy(reduce: Any) -> float:
    rows = _hard_rows()
    phi, next_phi, reward = (column.astype(float) for column in rows)
    regulariser = phi.T @ phi / len(phi) + RIDGE * np.eye(phi.shape[1])
    operator = np.linalg.solve(regulariser, GAMMA * phi.T @ next_phi / len(phi))
    first = np.linalg.solve(regulariser, phi.T @ reward / len(phi))
    iterate = np.zeros_like(first)
    for _ in range(100):
        iterate = first + operator @ iterate

    m = reduce(*rows)
    with jax.enable_x64(True):
        found = offjax.lstd(m, GAMMA, RIDGE).theta, offjax.fqi(m, GAMMA, RIDGE, 100).theta
        radius = float(offjax.diagnose(m, GAMMA, RIDGE).spectral_radius)
    expected = np.linalg.solve(np.eye(len(first)) - operator, first), iterate
    errors = [
        np.std(phi @ (np.asarray(a) - b)) / np.std(phi @ b) for a, b in zip(found, expected, strict=True)
    ]
    return float(np.max([*errors, abs(radius / abs(np.linalg.eigvals(operator)).max() - 1)]))


def kernels(_: Devices) -> str:
    return within(_error_beside_numpy(offjax.moments), 1e-5, "error beside NumPy")


def float32_sums(_: Devices) -> str:
    return within(_error_beside_numpy(offjax.float32_moments), 1e-3, "error beside NumPy")


def engines(devices: Devices) -> str:
    """Both step Hopper from the same poses, along episodes that the C engine leads."""
    c, mjx = (Stepper(offjax.make_env("hopper", engine=name)) for name in ("c", "mjx"))
    steps = [devices.jit(simulator.step) for simulator in (c, mjx)]
    keys = jax.random.split(jax.random.key(0), (41, 64))
    lanes, errors = jax.jit(c.start)(keys[0]), []
    for own in keys[1:]:
        (after, rows), (_, others) = (
            step(own, lanes, c.actions.sample(own[0], 64), c.limit) for step in steps
        )
        errors.append(np.abs(np.asarray(rows.next_obs) - np.asarray(others.next_obs)).max(1))
        lanes = after
    return within(float(np.quantile(errors, 0.9)), 1e-3, "90th percentile of a step's difference")


def _sweep(devices: Devices, folder: str, progress: Progress | None = None, **settings: Any) -> xr.Dataset:
    config = load_config(SMALL_SWEEP | settings)
    return sweep_in(config, epath.Path(folder), devices, False, progress or Progress(False), publish=False)


def locomotion_sweep(devices: Devices) -> str:
    """On its own rows the target's value is easy to estimate."""
    with tempfile.TemporaryDirectory() as folder:
        results = _sweep(devices, folder, tasks=["hopper"]).sel(dataset="target", estimator="lstd")
    miss = abs(results.value / results.true_value.mean("state") - 1)
    return within(float(miss.max(skipna=False)), 0.15, "relative error of Hopper's value")


class _StopsInTraining(Progress):
    @contextlib.contextmanager
    def stage(self, task: str, name: str, seeds: int) -> Iterator[Advance]:
        def stop_once_under_way(share: float) -> None:
            if share > 0:
                self.stop.set()
            advance(share)

        with super().stage(task, name, seeds) as advance:
            yield stop_once_under_way


def stop_and_resume(devices: Devices) -> str:
    """A stopped run is finished, and its data then summed again in the other precision."""
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(StoppedError):
            _sweep(devices, folder, _StopsInTraining(False), tasks=["cartpole"])
        if not any(epath.Path(folder).glob("checkpoints/*/*/train-*-step-*")):
            raise CheckFailedError("the stopped run saved no checkpoint")
        exact, split = (
            _sweep(devices, folder, tasks=["cartpole"], precision=p) for p in ("float64", "float32")
        )
    return within(float(abs(split.value / exact.value - 1).max(skipna=False)), 1e-3, "float32 beside float64")
