"""Made-up results in a sweep's schema, whose answers are known."""

import json

import numpy as np
import xarray as xr

from offjax.store.results import squeezed

CELL = ("task", "features", "dataset", "seed", "gamma", "size", "ridge")
FIT = (*CELL, "estimator")
DATASETS = ("target", "random-0.5", "random-1", "random-2", "weaker-1")


def describe(name):
    kind, _, level = name.removesuffix("-only").partition("-")
    if kind in ("target", "random", "weaker", "epsilon", "gaussian"):
        return kind, float(level or 0), int(name.endswith("-only"))
    return "log", np.nan, 1


def results(
    tasks=("pole",),
    features=("neural", "fourier"),
    datasets=DATASETS,
    seeds=3,
    gammas=(0.99,),
    sizes=(10_000,),
    ridges=(1e-1, 1e-2, 1e-3, 1e-4, 0.0),
    truth=True,
):
    """Error grows along every axis but size; the second ridge is the oracle's and the third is chosen.

    At the second half of the datasets and the last two ridges, the radius is 1.05 and FQI diverges.
    """
    kind, level, alone = zip(*map(describe, datasets), strict=True)
    coords = dict(
        zip(CELL, map(list, (tasks, features, datasets, range(seeds), gammas, sizes, ridges)), strict=True)
    )
    coords |= {"estimator": ["fqi", "lstd"], "round": np.arange(10, 1001, 10)}
    coords |= {
        "kind": ("dataset", list(kind)),
        "level": ("dataset", list(level)),
        "alone": ("dataset", list(alone)),
    }
    out = xr.Dataset(coords=coords)
    at = {axis: xr.DataArray(np.arange(out.sizes[axis]), dims=axis) for axis in FIT}
    cell = xr.DataArray(np.ones([out.sizes[axis] for axis in CELL]), dims=CELL)
    fit = cell * xr.ones_like(at["estimator"])
    best = min(1, len(ridges) - 1)
    picked = min(2, len(ridges) - 1)

    unstable = (cell * (at["dataset"] >= len(datasets) / 2) * (at["ridge"] >= max(3, len(ridges) - 2))) > 0
    settled = cell * (1 + at["task"]) * (1 + at["features"]) * (1 + at["dataset"]) * (1 + at["seed"] / 10)
    settled = (
        settled * (1 + at["gamma"]) * (1 + abs(at["ridge"] - best) / 2) * (max(sizes) / out["size"]) ** 0.5
    )
    curve = settled + xr.where(unstable, 1.05 ** out["round"], 100 * 0.95 ** out["round"])
    diverged = unstable & (at["estimator"] == 0)
    rmse = xr.where(at["estimator"] == 0, curve.isel(round=-1, drop=True), settled / 2).transpose(*FIT)
    out["status"] = xr.where(diverged, "diverged", "ok")
    out["rmse"] = rmse if truth else rmse * np.nan
    out["value"] = 90 - rmse
    out["value_low"], out["value_high"] = out["value"] - 2, out["value"] + 2
    out["standard_error"] = out["heldout_error"] = fit
    out["oracle"] = (fit * (at["ridge"] == best) * truth).astype(int)
    out["chosen"] = (fit * (at["ridge"] == picked)).astype(int)
    out["regret"] = out["rmse"].isel(ridge=picked, drop=True) / out["rmse"].isel(ridge=best, drop=True)
    out["spectral_radius"] = xr.where(unstable, 1.05, 0.99 - 0.1 / (1 + settled))
    out["sigma_min"] = 0.01 / settled
    for name in "lyapunov_norm", "lyapunov_cond", "shift", "start_shift", "kappa", "sampled_leverage":
        out[name] = cell
    out["rank"] = out["scaled_rank"] = 100 * cell
    out["leak"] = out["start_leak"] = 0 * cell
    out["rmse_by_round"] = curve if truth else curve * np.nan
    if truth:
        add_policies(out)
    out.attrs = {
        "config": "seeds = 3\n",
        "versions": "offjax 0.1.0",
        "devices": "1 cpu",
        "failures": "{}",
        "seconds": json.dumps({task: {"train": 12.0, "solve": 3.0} for task in tasks}),
        "wall_seconds": "15.0",
    }
    return squeezed(out)


def add_policies(out):
    run = xr.DataArray(np.ones((out.sizes["task"], out.sizes["seed"])), dims=("task", "seed"))
    by_gamma = run * xr.ones_like(out["gamma"])

    def by_policy(*values):
        return xr.DataArray(list(values), coords={"policy": ["target", "random", "weaker-1"]})

    out["true_value"] = by_gamma * xr.DataArray([80.0, 90.0, 100.0], dims="state")
    out["true_value_error"] = 0 * out["true_value"]
    for name in "late_end_share", "dropped_rows", "weak_target":
        out[name] = 0 * run
    out["policy_return"] = run * by_policy(200, 20, 182)
    out["fraction"] = run * by_policy(1, 0, 0.9)
    out["discounted_return"] = by_gamma * by_policy(90, 18, 84.3)
    out["gap"] = 90 - out["discounted_return"]
    out["gap_error"] = by_gamma * by_policy(0, 0.5, 0.5)
    out["learning_rows"] = run * xr.DataArray(np.arange(1, 11) * 5000, dims="snapshot")
    out["learning_curve"] = out["learning_rows"] / 250 - out["seed"] * 5


def with_subsets(out):
    return out.assign(subset_rmse_by_round=out["rmse_by_round"] * xr.DataArray([1, 2, 3], dims="subset"))
