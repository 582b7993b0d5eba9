"""Figures of error and diagnostics along the axes of a sweep's grid."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from offjax.report import scales
from offjax.report.canvas import GREY, MAX_LINES, Canvas, Plot, band
from offjax.report.scales import Scale
from offjax.report.view import MIXTURES, View, at_smallest_ridge, thinned, where
from offjax.report.words import listed, number, share, span

RATIO = "weight of random data, with the target's as 1"
NOISES = ("epsilon", "gaussian")
DIAGNOSTICS = (("spectral_radius", scales.radius, "spectral radius"), ("sigma_min", scales.log, "sigma_min"))
THRESHOLD: dict[str, Any] = {"color": "#d62728", "lw": 0.8}
_LINES = ("-", "--", ":", "-.")
_MARKERS = "osD^vP"


def error_by_ridge(view: View, estimator: str) -> Plot | None:
    rows = where(view.scored, estimator=estimator)
    if rows["ridge"].nunique() < 2:
        return None
    canvas = Canvas(view, rows, ["task", "features"])
    for panel in canvas:
        panel = thinned(panel, "dataset", MAX_LINES)
        x, y = scales.grid(panel["ridge"]), scales.errors(panel["error"], panel["failed"])
        axes = canvas.panel(x, "ridge", y, f"{estimator.upper()} RMSE")
        for dataset, fits in panel.groupby("dataset", sort=False):
            colour = canvas.colour(dataset)
            medians = _line(canvas, axes, fits, "ridge", x, y, colour)
            oracle = medians[where(fits, oracle=1)["ridge"].unique()]
            chosen = medians[where(fits, chosen=1)["ridge"].mode()[-1:]]
            axes.plot(x(oracle.index), oracle, color=colour, **canvas.key("oracle", marker="*", ms=8, ls=""))
            ring = canvas.key("chosen from data", marker="o", ms=10, mfc="none", ls="")
            axes.plot(x(chosen.index), chosen, color=colour, **ring)
    oracles, failed = (span(where(rows, **{flag: True})["ridge"]) for flag in ("oracle", "failed"))
    return canvas.finished(
        f"{estimator.upper()} error by ridge",
        "Median and range over seeds. A star marks the oracle ridge; a ring marks the ridge that most "
        "seeds chose from the data alone.",
        f"Over datasets, the oracle ridge is {oracles}. {share(rows['failed'])} fits "
        f"failed{failed and f', at ridge {failed}'}.",
    )


def _line(
    canvas: Canvas,
    axes: Axes,
    fits: pd.DataFrame,
    along: str,
    x: Scale,
    y: Scale,
    colour: object,
    **style: str,
) -> pd.Series:
    """Errors along an axis, with a cross at each failed fit. Returns where the medians are drawn."""
    seeds = fits.pivot_table(index="seed", columns=along, values="error", aggfunc="first")
    medians = band(axes, x(seeds.columns), y, seeds.to_numpy(), colour, **style)
    _crosses(canvas, axes, fits, along, x, y, colour)
    return pd.Series(medians, index=seeds.columns)


def _crosses(
    canvas: Canvas, axes: Axes, fits: pd.DataFrame, along: str, x: Scale, y: Scale, colour: object
) -> None:
    failed = fits[fits["failed"]]
    if not failed.empty:
        cross = canvas.key("a failed fit", marker="x", ls="")
        # Seeds are nudged apart, so that those on the top edge can be counted.
        nudge = failed.groupby(along).cumcount() * (x.high - x.low) / 80
        axes.plot(x(failed[along]) + nudge, y(failed["error"]), color=colour, **cross)


def error_by_size(view: View) -> Plot | None:
    rows = where(view.judged, gamma=view.gamma, oracle=1)
    return _error_by_setting(view, rows, "size", "target rows", scales.log)


def error_by_gamma(view: View) -> Plot | None:
    rows = where(view.judged, size=view.size, oracle=1)
    return _error_by_setting(view, rows, "gamma", "gamma", scales.grid)


def _error_by_setting(
    view: View, rows: pd.DataFrame, along: str, label: str, scale: Callable[[pd.Series], Scale]
) -> Plot | None:
    if rows[along].nunique() < 2:
        return None
    canvas = Canvas(view, rows, ["task", "features"], parts=rows["estimator"].nunique())
    for panel in canvas:
        panel = thinned(panel, "dataset", MAX_LINES)
        x, y = scale(panel[along]), scales.errors(panel["error"], panel["failed"])
        for estimator, part in panel.groupby("estimator", sort=False):
            axes = canvas.panel(x, label, y, f"{estimator.upper()} RMSE at the oracle ridge")
            for dataset, fits in part.groupby("dataset", sort=False):
                _line(canvas, axes, fits, along, x, y, canvas.colour(dataset), marker="o")
    title = f"Error by {'sample size' if along == 'size' else along}"
    return canvas.finished(title, "Median and range over seeds.", _trend(rows, along))


def _trend(rows: pd.DataFrame, along: str) -> str:
    """How error changes from the axis's lowest value to its highest, case by case."""
    low, high = rows[along].min(), rows[along].max()
    by = ["estimator", "task", "features", "dataset" if along != "level" else "series"]
    first, last = (where(rows, **{along: end}).groupby(by)["error"].median() for end in (low, high))
    factors = (last / first).dropna().groupby("estimator").median()
    changes = " and ".join(f"{number(factor)} for {name.upper()}" for name, factor in factors.items())
    change = f"multiplies the typical error by {changes}" if changes else "leaves no errors to compare"
    return f"Going from {along} {low:g} to {high:g} {change}. {share(rows['failed'])} fits failed."


def error_by_noise(view: View) -> Plot | None:
    rows = view.oracle[view.oracle["kind"].isin(NOISES)]
    if rows["level"].nunique() < 2:
        return None
    rows = rows.assign(series=rows["kind"] + np.where(rows["alone"], " alone", " with target data"))
    canvas = Canvas(view, rows, ["task", "features"], parts=rows["estimator"].nunique())
    for panel in canvas:
        x, y = scales.grid(panel["level"]), scales.errors(panel["error"], panel["failed"])
        for estimator, part in panel.groupby("estimator", sort=False):
            axes = canvas.panel(x, "noise level", y, f"{estimator.upper()} RMSE at the oracle ridge")
            _across_datasets(canvas, axes, part, "series", rows["series"], "error", x, y)
            _crosses(canvas, axes, part, "level", x, y, GREY)
    caption = "Data from a noisy copy of the target policy. Median and range over seeds."
    return canvas.finished("Error by noise level", caption, _trend(rows, "level"))


def _across_datasets(
    canvas: Canvas, axes: Axes, rows: pd.DataFrame, by: str, names: pd.Series, value: str, x: Scale, y: Scale
) -> None:
    """A grey line by level for each of `names`, through dots of the datasets' colours."""
    for i, name in enumerate(names.unique()):
        series = where(rows, **{by: name})
        if series.empty:
            continue
        style = canvas.key(name, ls=_LINES[i % len(_LINES)], marker=_MARKERS[i % len(_MARKERS)], lw=1)
        seeds = series.pivot_table(index="seed", columns=["level", "dataset"], values=value, aggfunc="first")
        levels, datasets = seeds.columns.get_level_values(0), seeds.columns.get_level_values(1)
        medians = band(axes, x(levels), y, seeds.to_numpy(), GREY, ls=style["ls"], lw=1)
        colours = [canvas.colour(dataset, keyed=False) for dataset in datasets]
        axes.scatter(x(levels), medians, c=colours, marker=style["marker"], zorder=3)


def by_ratio(rows: pd.DataFrame) -> pd.DataFrame:
    """Target data with each share of random data, in the tasks that have at least two shares."""
    rows = rows[rows["kind"].isin(MIXTURES) & (rows["alone"] == 0)]
    return rows[rows.groupby("task")["level"].transform("nunique") > 1]


def diagnostic_panels(
    canvas: Canvas, rows: pd.DataFrame, x: Scale, x_label: str
) -> Iterator[tuple[str, Axes, Scale]]:
    for value, scale, label in DIAGNOSTICS:
        y = scale(rows[value])
        axes = canvas.panel(x, x_label, y, label)
        if value == "spectral_radius":
            axes.axhline(float(y(1)), **canvas.key("radius 1", **THRESHOLD))
        yield value, axes, y


def diagnostics_by_ratio(view: View) -> Plot | None:
    rows = by_ratio(at_smallest_ridge(view.main))
    if rows.empty:
        return None
    canvas = Canvas(view, rows, ["task"], parts=2)
    for panel in canvas:
        x = scales.grid(panel["level"])
        for value, axes, y in diagnostic_panels(canvas, panel, x, RATIO):
            _across_datasets(canvas, axes, panel, "features", rows["features"], value, x, y)
    ends = (where(rows, level=level) for level in (rows["level"].min(), rows["level"].max()))
    reading = listed(
        f"at ratio {end['level'].iloc[0]:g} the radius is {span(end['spectral_radius'])} and the median "
        f"sigma_min {number(end['sigma_min'].median())}"
        for end in ends
    )
    return canvas.finished(
        "Diagnostics by mixture ratio",
        f"Median and range over seeds at the smallest ridge, {number(rows['ridge'].iloc[0])}. FQI diverges "
        "above a radius of 1, and the axis is stretched there. LSTD multiplies noise by up to 1 / "
        "sigma_min.",
        f"A{reading[1:]}.",
    )
