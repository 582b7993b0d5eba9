"""Figures that set feature maps side by side, with a dot for each dataset."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from offjax.report import scales
from offjax.report.canvas import MAX_LINES, Canvas, Plot
from offjax.report.grids import diagnostic_panels
from offjax.report.scales import Scale
from offjax.report.view import View, at_smallest_ridge, thinned, where
from offjax.report.words import listed, number, share, span


def _compared(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.groupby("task")["features"].transform("nunique") > 1]


def error_by_features(view: View) -> Plot | None:
    rows = _compared(view.oracle)
    if rows.empty:
        return None
    canvas = Canvas(view, rows, ["task"], parts=rows["estimator"].nunique())
    for panel in canvas:
        panel = thinned(panel, "dataset", MAX_LINES)
        x, y = scales.grid(panel["features"]), scales.errors(panel["error"], panel["failed"])
        for estimator, fits in panel.groupby("estimator", sort=False):
            axes = canvas.panel(x, "", y, f"{estimator.upper()} RMSE at the oracle ridge")
            _dots(canvas, axes, _ranges(fits, "error"), x, y)
    medians = rows.groupby(["task", "dataset", "estimator", "features"], sort=False)["error"].median()
    lowest = medians == medians.groupby(["task", "dataset", "estimator"]).transform("min")
    wins = lowest.groupby("features", sort=False).agg(share)[
        lowest.groupby("features").sum().sort_values().index[::-1]
    ]
    return canvas.finished(
        "Error by feature map",
        "Median and range over seeds.",
        "The lowest median error, counted over tasks, datasets and estimators: "
        f"{listed(f'{name} in {count}' for name, count in wins.items())}. {share(rows['failed'])} fits "
        "failed.",
    )


def diagnostics_by_features(view: View) -> Plot | None:
    rows = at_smallest_ridge(view.main)
    # A task without truth has nothing but its diagnostics, so it is drawn even with one feature map.
    rows = rows[rows.index.isin(_compared(rows).index) | rows["error"].isna()]
    if rows.empty:
        return None
    canvas = Canvas(view, rows, ["task"], parts=2)
    for panel in canvas:
        panel = thinned(panel, "dataset", MAX_LINES)
        x = scales.grid(panel["features"])
        for value, axes, y in diagnostic_panels(canvas, panel, x, ""):
            _dots(canvas, axes, _ranges(panel, value), x, y)
    stable = (rows["spectral_radius"] < 1).groupby(rows["features"], sort=False).agg(share)
    return canvas.finished(
        "Diagnostics by feature map",
        f"Median and range over seeds at the smallest ridge, {number(rows['ridge'].iloc[0])}.",
        f"Cells with a radius below 1: {listed((f'{name} {count}' for name, count in stable.items()), 6)}.",
    )


def estimates(view: View) -> Plot | None:
    rows = where(view.unscored, chosen=1)
    if rows.empty:
        return None
    canvas = Canvas(view, rows, ["task"], parts=rows["estimator"].nunique())
    for panel in canvas:
        panel = thinned(thinned(panel, "dataset", MAX_LINES), "seed", 5)
        ends = {"value_low": "low", "value": "middle", "value_high": "high"}
        x, y = scales.grid(panel["features"]), scales.linear(panel.loc[~panel["failed"], list(ends)])
        for estimator, fits in panel.groupby("estimator", sort=False):
            axes = canvas.panel(x, "", y, f"{estimator.upper()} estimate of the value")
            _dots(canvas, axes, fits.rename(columns=ends), x, y)
    if rows["value_low"].notna().any():
        canvas.key("sampling noise only", marker="|", ms=10, ls="")
    sound = rows[~rows["failed"]].groupby("task", sort=False)["value"]
    spans = listed(f"{task} {span(values)}" for task, values in sound) or "none"
    return canvas.finished(
        "Estimates",
        "Each seed's estimate at the ridge chosen from the data. Intervals cover sampling noise only: not "
        "the bias of the features or the ridge. There is no truth to compare with.",
        f"Estimates over datasets, feature maps and estimators: {spans}. {share(rows['failed'])} fits "
        "failed.",
    )


def _ranges(rows: pd.DataFrame, value: str) -> pd.DataFrame:
    groups = rows.groupby(["features", "dataset"], sort=False)
    ranges = groups[value].agg(low="min", middle="median", high="max")
    return ranges.assign(failed=groups["failed"].any() & (value == "error")).reset_index()


def _dots(canvas: Canvas, axes: Axes, rows: pd.DataFrame, x: Scale, y: Scale) -> None:
    """A dot at `middle` on a bar from `low` to `high`, side by side within each feature map."""
    within = rows.groupby("features")
    places = x(rows["features"]) + 0.7 * (
        (within.cumcount() + 0.5) / within["dataset"].transform("size") - 0.5
    )
    colours = np.array([canvas.colour(dataset) for dataset in rows["dataset"]])
    axes.vlines(places, y(rows["low"]), y(rows["high"]), list(colours), linewidth=1.2)
    for failed, part in rows.groupby("failed"):
        marker = canvas.key("with a failed fit", marker="x", ls="")["marker"] if failed else "o"
        picked = rows["failed"] == failed
        axes.scatter(places[picked], y(part["middle"]), c=colours[picked], marker=marker, zorder=3)
