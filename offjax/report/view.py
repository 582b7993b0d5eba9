"""The selections of a sweep's results that figures and tables share."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from offjax.store.results import expanded

Item = TypeVar("Item")

CELL = ["task", "features", "dataset", "seed", "gamma", "size", "ridge", "estimator"]
CASE = ["task", "features", "dataset"]
MIXTURES = ("target", "random")
_LEADING = [*CELL, "rmse", "status", "spectral_radius", "sigma_min"]
_DESCRIBING = ["kind", "level", "alone"]
_LEAK = 1e-8  # a larger leak is not rounding


def cells(results: xr.Dataset) -> pd.DataFrame:
    """A row for each cell that was solved, with every per-cell variable."""
    results = expanded(results)
    names = [str(name) for name, v in results.items() if "features" in v.dims and set(v.dims) <= set(CELL)]
    frame = results[names].to_dataframe(CELL).reset_index()
    frame = frame[frame["status"] != ""].reset_index(drop=True)
    frame[["oracle", "chosen"]] = frame[["oracle", "chosen"]].fillna(0).astype(int)
    return frame.reindex(columns=list(dict.fromkeys([*_LEADING, *names, *_DESCRIBING])))


def evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` evenly spaced items, with the first and the last."""
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(most, len(items)))]


def where(frame: pd.DataFrame, **values: object) -> pd.DataFrame:
    return frame[np.all([frame[column] == value for column, value in values.items()], axis=0)]


def thinned(frame: pd.DataFrame, column: str, most: int) -> pd.DataFrame:
    return frame[frame[column].isin(evenly_spaced(frame[column].unique().tolist(), most))]


def at_smallest_ridge(frame: pd.DataFrame) -> pd.DataFrame:
    """Where the ridge hides the least. Both estimators share their diagnostics, so one is kept."""
    return where(frame, ridge=frame["ridge"].min()).drop_duplicates(CELL[:-1])


def mixtures(frame: pd.DataFrame) -> pd.DataFrame:
    """Target data with each share of random data; every dataset of a task that has no such mixture."""
    mixed = frame["kind"].isin(MIXTURES) & (frame["alone"] == 0)
    has_random = (mixed & (frame["kind"] == "random")).groupby(frame["task"]).transform("any")
    return frame[mixed | ~has_random.astype(bool)]


class View:
    """Results as frames of cells, each with `error`, `failed`, `leaks` and `lead` columns.

    `error` is NaN only for a task without truth: an estimate that is not finite is infinitely wrong.
    `lead` marks a task's neural features, or else its first feature map.
    """

    def __init__(self, results: xr.Dataset) -> None:
        self.results = expanded(results)
        self.gamma, self.size = self.results["gamma"].values[0], self.results["size"].values.max()
        frame = cells(self.results)
        by_task = frame.groupby("task", sort=False)
        has_truth = by_task["rmse"].transform("count") > 0
        has_neural = frame["task"].isin(where(frame, features="neural")["task"].unique())
        self.cells = frame.assign(
            error=frame["rmse"].fillna(np.inf).where(has_truth),
            failed=frame["status"] != "ok",
            leaks=(frame["leak"] > _LEAK) | (frame["start_leak"] > _LEAK),
            lead=frame["features"] == by_task["features"].transform("first").mask(has_neural, "neural"),
        )
        self.judged = self.cells[has_truth]
        self.main = self.at_main_setting(self.cells)
        self.scored = self.main[self.main["error"].notna()]
        self.unscored = self.main[self.main["error"].isna()]
        self.oracle = where(self.scored, oracle=1)

    def at_main_setting(self, frame: pd.DataFrame) -> pd.DataFrame:
        return where(frame, gamma=self.gamma, size=self.size)

    def variables(self, *names: str) -> pd.DataFrame:
        """Optional variables at the main gamma, as columns beside their dimensions. Missing ones are NaN."""
        present = self.results.sel(gamma=self.gamma)[[name for name in names if name in self.results]]
        frame = present.to_dataframe().reset_index() if present.dims else pd.DataFrame()
        return frame.reindex(columns=list(dict.fromkeys(["task", "seed", *frame, *names]))).dropna(
            subset=list(names), how="all"
        )

    def curves(self, name: str, rows: pd.DataFrame) -> np.ndarray:
        """A variable by round for each of these cells: (cells, ..., rounds)."""
        at = {axis: xr.DataArray(np.asarray(rows[axis]), dims="cell") for axis in CELL[:-1]}
        return self.results[name].sel(at).transpose("cell", ..., "round").values
