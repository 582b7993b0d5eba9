"""Figures that set the diagnostics against the errors that followed."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from offjax.report import scales
from offjax.report.canvas import MAX_LINES, Canvas, Plot
from offjax.report.grids import DIAGNOSTICS, RATIO, THRESHOLD, by_ratio
from offjax.report.view import View, thinned, where
from offjax.report.words import number, share, span

_DENSE = 8
# Beyond this many points, a PDF holds them as an image.
_MAX_VECTOR_POINTS = 2000


def error_by_diagnostic(view: View) -> Plot | None:
    rows = view.judged
    if rows["estimator"].nunique() < 2:
        return None
    keyed = set(thinned(rows, "dataset", MAX_LINES + 4)["dataset"])
    canvas = Canvas(view, rows, ["task"], parts=2)
    for panel in canvas:
        for estimator, (value, scale, label) in zip(("fqi", "lstd"), DIAGNOSTICS, strict=True):
            fits = where(panel, estimator=estimator)
            x, y = scale(fits[value]), scales.errors(fits["error"], fits["failed"])
            axes = canvas.panel(x, label, y, f"{estimator.upper()} RMSE")
            crowded = len(fits) > _MAX_VECTOR_POINTS
            for (dataset, failed), points in fits.groupby(["dataset", "failed"], sort=False):
                style = canvas.key("a failed fit", marker="x", ls="") if failed else {"marker": ".", "ls": ""}
                style |= {"ms": 2.5 if crowded else 5, "alpha": 0.7, "rasterized": crowded}
                axes.plot(
                    x(points[value]), y(points["error"]), c=canvas.colour(dataset, dataset in keyed), **style
                )
            if estimator == "fqi":
                axes.axvline(float(x(1)), **canvas.key("radius 1", **THRESHOLD))
    return canvas.finished(
        "Error against the diagnostics",
        "A point for every cell: all feature maps, datasets, seeds, ridges, sizes and gammas. The "
        "diagnostics use no true value. The radius axis is stretched around 1.",
        f"{_either_side_of_one(where(rows, estimator='fqi'))} "
        f"{_rank_correlation(where(rows, estimator='lstd'))}",
    )


def _either_side_of_one(fits: pd.DataFrame) -> str:
    radius = fits["spectral_radius"]
    sides = {"below 1": fits["error"][radius < 1], "of 1 or more": fits["error"][radius >= 1]}
    medians = [
        f"{number(errors.median())} in the {len(errors):,} cells with a radius {side}"
        for side, errors in sides.items()
        if not errors.empty
    ]
    return f"FQI's median error is {' and '.join(medians)}." if medians else "No cell has a radius."


def _rank_correlation(fits: pd.DataFrame) -> str:
    """Within tasks, whose errors are on different scales."""
    ranks = fits.groupby("task")[["sigma_min", "error"]].rank(pct=True)
    correlation = ranks.corr().iloc[0, 1]
    if np.isnan(correlation):
        return ""
    return f"Within a task, LSTD's error has rank correlation {correlation:+.2f} with sigma_min."


def phase_map(view: View) -> Plot | None:
    rows = by_ratio(view.scored)
    rows = rows[rows.groupby("task")[["level", "ridge"]].transform("nunique").min(axis=1) >= _DENSE]
    if rows.empty:
        return None
    canvas = Canvas(view, rows, ["task", "features"], parts=rows["estimator"].nunique(), colour_bars=True)
    for panel in canvas:
        x, y = scales.grid(panel["level"]), scales.grid(panel["ridge"])
        colours = scales.errors(_medians(panel, "error"), _medians(panel, "failed") > 0)
        for estimator, fits in panel.groupby("estimator", sort=False):
            axes = canvas.panel(x, RATIO, y, "ridge")
            axes.grid(False)
            shades = colours(_medians(fits, "error").droplevel(0).unstack())
            extent = x.low, x.high, y.low, y.high
            image = axes.imshow(
                shades, "viridis", aspect="auto", interpolation="none", origin="lower", extent=extent
            )
            image.set_clim(colours.low, colours.high)
            bar = canvas.figure.colorbar(image, axes.inset_axes((1.01, 0.037, 0.04, 0.926)))
            bar.set_ticks(colours.ticks, labels=colours.labels)
            bar.set_label(f"{estimator.upper()} RMSE")
            _contour(canvas, axes, _medians(fits, "spectral_radius").droplevel(0).unstack().to_numpy())
    fqi = where(rows, estimator="fqi")
    points = fqi.groupby(["task", "features", "level", "ridge"])["spectral_radius"].median()
    unstable = points[points >= 1].reset_index()
    reading = f"The median radius is 1 or more at {share(points >= 1)} grid points"
    if not unstable.empty:
        reading += f", with weights of {span(unstable['level'])} and ridges of {span(unstable['ridge'])}"
    return canvas.finished(
        "Error over the random data's weight and the ridge",
        "The median error over seeds. The contour, where there is one, is where the median spectral radius "
        "is 1; hatching covers its unstable side.",
        f"{reading}. {share(fqi['status'] == 'diverged')} FQI fits diverged.",
    )


def _medians(fits: pd.DataFrame, value: str) -> pd.Series:
    return fits.groupby(["estimator", "ridge", "level"])[value].median()


def _contour(canvas: Canvas, axes: Axes, radius: np.ndarray) -> None:
    scale = scales.radius(radius)
    stretched = scale(radius)
    if (radius >= 1).any():
        hatched = axes.contourf(stretched, [scale(1), scale.high + 1], colors="none", hatches=["//"])
        hatched.set(edgecolor=THRESHOLD["color"], linewidth=0)
        axes.contour(
            stretched, [scale(1)], colors=canvas.key("radius 1", **THRESHOLD)["color"], linewidths=1.5
        )
