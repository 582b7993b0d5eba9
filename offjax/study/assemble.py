"""Every task's cells and facts, joined into one xarray Dataset."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from offjax.linear.estimators import Status
from offjax.linear.selection import choose_fqi_ridge, choose_lstd_ridge
from offjax.store.files import Arrays
from offjax.store.results import squeezed
from offjax.study.config import Config
from offjax.study.facts import Facts
from offjax.study.plan import Plan
from offjax.study.stages.cells import ESTIMATORS

CELL = ("task", "features", "dataset", "seed", "gamma", "size", "ridge")
_KINDS = ("target", "random", "weaker", "epsilon", "gaussian", "behaviour", "log")


class Outcome(NamedTuple):
    plan: Plan
    cells: dict[tuple[str, int], Arrays]  # by feature map and seed
    facts: dict[int, Facts]  # by seed


def assemble(config: Config, outcomes: Mapping[str, Outcome]) -> xr.Dataset:
    results = _cells(config, outcomes)
    results = results.assign(_choices(results))
    labels = np.array([*(status.label for status in Status), ""], object)
    results["status"] = results.status.copy(data=labels[results.status.fillna(-1).to_numpy().astype(int)])
    results["dropped_rows"] = results.dropped.max([dim for dim in CELL if dim not in ("task", "seed")])
    by_task = [
        xr.concat(
            [facts.expand_dims(task=[name], seed=[seed]) for seed, facts in outcome.facts.items()], "seed"
        )
        for name, outcome in outcomes.items()
        if outcome.facts
    ]
    if by_task:
        facts = xr.concat(by_task, "task", join="outer", data_vars="all")
        if "policy" in facts.dims:
            facts = facts.sel(policy=sorted(facts.policy.values, key=lambda p: (p != "target", len(p), p)))
        results = results.merge(facts, join="left", compat="override")
    return squeezed(results.drop_vars("dropped").transpose(*CELL, ...))


def _cells(config: Config, outcomes: Mapping[str, Outcome]) -> xr.Dataset:
    named = {dataset.name: dataset for outcome in outcomes.values() for dataset in outcome.plan.datasets}
    datasets = sorted(named.values(), key=lambda dataset: (dataset.alone, _KINDS.index(dataset.kind)))
    coords: dict[str, list] = {
        "task": list(outcomes),
        "features": list(dict.fromkeys(name for task in outcomes for name in config.task[task].features)),
        "dataset": [dataset.name for dataset in datasets],
        "seed": list(config.seeds),
        "gamma": list(config.gamma),
        "size": config.target_sizes,
        "ridge": list(config.ridges),
        "estimator": list(ESTIMATORS),
        "round": list(range(config.every, config.rounds + 1, config.every)),
    }
    shape, arrays = [len(coords[dim]) for dim in CELL], dict[str, np.ndarray]()
    for task, outcome in enumerate(outcomes.values()):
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
