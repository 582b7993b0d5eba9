"""Every task's cells and policy statistics, joined into one xarray Dataset."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from offjax.linear.estimators import Status
from offjax.linear.selection import choose_fqi_ridge, choose_lstd_ridge
from offjax.store.files import Arrays
from offjax.store.results import squeezed
from offjax.study.config import Config
from offjax.study.plan import Plan
from offjax.study.stages.cells import ESTIMATORS

CELL = ("task", "features", "dataset", "seed", "gamma", "size", "ridge")
_KINDS = ("target", "random", "weaker", "epsilon", "gaussian", "behaviour", "log")


class Outcome(NamedTuple):
    """Of some seeds of one task."""

    task: str
    plan: Plan
    cells: dict[tuple[str, int], Arrays]  # by feature map and seed
    policy_stats: dict[int, xr.Dataset]  # by seed
    engines: frozenset[str]


def assemble(config: Config, outcomes: Sequence[Outcome]) -> xr.Dataset:
    results = _cells(config, outcomes)
    results = results.assign(_choices(results))
    results["status"] = _status_labels(results)
    results["dropped_rows"] = results.dropped.max([dim for dim in CELL if dim not in ("task", "seed")])
    by_task: dict[str, list[xr.Dataset]] = {}
    for outcome in outcomes:
        for seed, stats in outcome.policy_stats.items():
            by_task.setdefault(outcome.task, []).append(stats.expand_dims(task=[outcome.task], seed=[seed]))
    if by_task:
        tasks = [xr.concat(seeds, "seed", join="outer") for seeds in by_task.values()]
        stats = xr.concat(tasks, "task", join="outer", data_vars="all")
        if "policy" in stats.dims:
            stats = stats.sel(policy=sorted(stats.policy.values, key=lambda p: (p != "target", len(p), p)))
        results = results.merge(stats, join="left", compat="override")
    return squeezed(results.drop_vars(["dropped", "out_of_range"]).transpose(*CELL, ...))


def _status_labels(results: xr.Dataset) -> xr.DataArray:
    """Empty for a combination that a task lacks."""
    labels = np.array([*(status.label for status in Status), ""], object)
    named = results.status.copy(data=labels[results.status.fillna(-1).to_numpy().astype(int)])
    return named.where((named != Status.OK.label) | (results.out_of_range != 1), "out of range")


def _cells(config: Config, outcomes: Sequence[Outcome]) -> xr.Dataset:
    outcomes = sorted(outcomes, key=lambda outcome: config.tasks.index(outcome.task))
    named = {dataset.name: dataset for outcome in outcomes for dataset in outcome.plan.datasets}
    tasks = [task for task in config.tasks if any(outcome.task == task for outcome in outcomes)]
    datasets = sorted(named.values(), key=lambda dataset: (dataset.alone, _KINDS.index(dataset.kind)))
    coords: dict[str, list] = {
        "task": tasks,
        "features": list(dict.fromkeys(name for task in tasks for name in config.task[task].features)),
        "dataset": [dataset.name for dataset in datasets],
        "seed": list(config.seeds),
        "gamma": list(config.gamma),
        "size": config.target_sizes,
        "ridge": list(config.ridges),
        "estimator": list(ESTIMATORS),
        "round": list(range(config.every, config.rounds + 1, config.every)),
    }
    shape, arrays = [len(coords[dim]) for dim in CELL], dict[str, np.ndarray]()
    for outcome in outcomes:
        task = tasks.index(outcome.task)
        own = [coords["dataset"].index(dataset.name) for dataset in outcome.plan.datasets]
        for (features, seed), table in outcome.cells.items():
            for name, column in table.items():
                if not column.size:
                    continue
                if name not in arrays:
                    arrays[name] = np.full((*shape, *column.shape[4:]), np.nan)
                arrays[name][task, coords["features"].index(features), own, coords["seed"].index(seed)] = (
                    column
                )

    curves = {"rmse_by_round": ("round",), "subset_rmse_by_round": ("subset", "round")}
    extra = {
        name: curves.get(name, ("estimator",) * (array.ndim > len(CELL))) for name, array in arrays.items()
    }
    labels = {field: ("dataset", [getattr(d, field) for d in datasets]) for field in ("kind", "level")}
    labels["alone"] = ("dataset", [int(dataset.alone) for dataset in datasets])
    return xr.Dataset(
        {name: ((*CELL, *extra[name]), arrays[name]) for name in sorted(arrays)}, coords | labels
    )


def _choices(results: xr.Dataset) -> dict[str, xr.DataArray]:
    """The oracle's ridge, which needs the truth; the ridge chosen from data; and their errors' ratio."""
    results = results.assign(error=results.target_residual.where(results.alone == 0, results.heldout_error))
    fqi, lstd = (results.sel(estimator=name) for name in ESTIMATORS)
    ridges, position = results.ridge.values, xr.DataArray(np.arange(results.sizes["ridge"]), dims="ridge")
    picks = [
        choose_fqi_ridge(ridges, fqi.status.values, fqi.spectral_radius.values, fqi.error.values),
        choose_lstd_ridge(ridges, lstd.status.values, lstd.error.values),
    ]
    chosen = xr.DataArray(np.stack(picks, -1), dims=(*CELL[:-1], "estimator"))
    with np.errstate(all="ignore"):
        mean_error = results.rmse.mean("seed", skipna=False)
        oracle = mean_error.fillna(np.inf).argmin("ridge")
        assert isinstance(oracle, xr.DataArray)
        oracle = oracle.broadcast_like(chosen)
        at_chosen, at_oracle = (
            results.rmse.isel(ridge=pick, drop=True).drop_vars("ridge", errors="ignore")
            for pick in (chosen, oracle)
        )
        regret = xr.where(at_chosen == at_oracle, 1.0, at_chosen / at_oracle)
    return {
        "oracle": ((position == oracle) & results.rmse.notnull()).astype(np.int8),
        "chosen": ((position == chosen) & results.status.notnull()).astype(np.int8),
        "regret": regret,
    }
