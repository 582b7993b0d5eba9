"""Figures of curves: FQI's error by round, and learning."""

import numpy as np
import pandas as pd

from offjax.report import scales
from offjax.report.canvas import GREY, MAX_LINES, Canvas, Plot, band, shortened
from offjax.report.view import MIXTURES, View, mixtures, thinned, where
from offjax.report.words import failures, listed, number, share, span, worst_against_best

_BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}


def error_by_round(view: View) -> Plot | None:
    return _by_round(view, mixtures(where(view.oracle, lead=True)), "FQI error by round")


def with_smallest_ridge(view: View) -> Plot | None:
    ridge = view.scored["ridge"].min()
    rows = mixtures(where(view.scored, ridge=ridge))
    return _by_round(view, rows, "FQI error by round, at the smallest ridge", f"ridge {number(ridge)}")


def with_other_features(view: View) -> Plot | None:
    return _by_round(view, mixtures(where(view.oracle, lead=False)), "FQI error by round, other features")


def with_weaker_data(view: View) -> Plot | None:
    rows = _beside_target(view, view.oracle["kind"] == "weaker")
    return _by_round(view, rows, "FQI error by round, with weaker policies' data")


def with_other_data(view: View) -> Plot | None:
    kind = view.oracle["kind"]
    rows = _beside_target(
        view, ~kind.isin([*MIXTURES, "weaker"]) | (kind == "random") & (view.oracle["alone"] == 1)
    )
    return _by_round(view, rows, "FQI error by round, with other sources")


def _beside_target(view: View, wanted: pd.Series) -> pd.DataFrame:
    """The wanted datasets that the headline figure leaves out, with the target's to compare."""
    rows = view.oracle
    wanted = wanted & ~rows.index.isin(mixtures(rows).index)
    return rows[
        rows["lead"] & rows["task"].isin(rows["task"][wanted]) & (wanted | (rows["kind"] == "target"))
    ]


def _round_axis(view: View) -> tuple[scales.Scale, np.ndarray]:
    rounds = view.results["round"].values
    return scales.linear([0, *rounds]), rounds


def _errors_by_round(view: View, name: str, rows: pd.DataFrame) -> np.ndarray:
    return np.nan_to_num(view.curves(name, rows), nan=np.inf, posinf=np.inf)


def _by_round(view: View, rows: pd.DataFrame, title: str, ridge: str = "the oracle ridge") -> Plot | None:
    rows = where(rows, estimator="fqi")
    if rows.empty:
        return None
    x, rounds = _round_axis(view)
    canvas = Canvas(view, rows, ["task", "features"])
    for panel in canvas:
        panel = thinned(panel, "dataset", MAX_LINES)
        curves = _errors_by_round(view, "rmse_by_round", panel)
        y = scales.errors(curves, panel["failed"])
        axes = canvas.panel(x, "round", y, f"FQI RMSE at {ridge}")
        notes = 0
        for dataset, seeds in panel.groupby("dataset", sort=False):
            colour = canvas.colour(dataset)
            band(axes, rounds, y, curves[panel["dataset"] == dataset], colour)
            if seeds["failed"].any():
                note = f"{shortened(dataset)}: {failures(seeds['status'])}"
                place = 0.02, 0.03 + 0.07 * notes
                axes.text(*place, note, color=colour, size=7.5, bbox=_BACKING, transform=axes.transAxes)
                notes += 1
    caption = f"Median and range over seeds, each dataset at {ridge}."
    return canvas.finished(
        title, caption, f"{worst_against_best(rows)} {share(rows['status'] == 'diverged')} fits diverged."
    )


def subset_variance(view: View) -> Plot | None:
    name = "subset_rmse_by_round"
    rows = mixtures(where(view.oracle, lead=True, estimator="fqi"))
    if name not in view.results or rows.empty:
        return None
    rows = rows.drop_duplicates(["task", "dataset"])
    rows = rows[~np.isnan(view.curves(name, rows)).all(axis=(1, 2))]
    if rows.empty:
        return None
    x, rounds = _round_axis(view)
    canvas = Canvas(view, rows, ["task", "features"])
    for panel in canvas:
        panel = thinned(panel, "dataset", 4)
        curves = _errors_by_round(view, name, panel)
        # Subsets have no status, so one whose error has grown is taken for failed.
        y = scales.errors(curves, curves[..., -1] > 10 * curves[..., 0])
        axes = canvas.panel(x, "round", y, "RMSE on a 10% subset")
        for dataset, subsets in zip(panel["dataset"], curves, strict=True):
            axes.plot(rounds, y(subsets.T), color=canvas.colour(dataset), linewidth=0.8, alpha=0.8)
    final = pd.DataFrame(_errors_by_round(view, name, rows)[..., -1])
    widest = (final.max(axis=1) / final.min(axis=1)).fillna(1).argmax()
    cell = rows.iloc[widest]
    return canvas.finished(
        "Variance from the data alone",
        "FQI on disjoint 10% subsets, a line each, with the first seed's policy and features and the oracle "
        "ridge of the whole dataset.",
        f"Subsets disagree most on {cell['dataset']} in {cell['task']}: final errors of "
        f"{span(final.iloc[widest])}, against {number(cell['error'])} on all its data.",
    )


def learning_curves(view: View) -> Plot | None:
    rows = view.variables("learning_curve", "learning_rows").dropna(subset="learning_curve")
    if rows.empty:
        return None
    canvas = Canvas(view, rows, ["task"])
    for panel in canvas:
        returns = panel.pivot(index="seed", columns="snapshot", values="learning_curve")
        steps = panel.groupby("snapshot")["learning_rows"].median() / 1000
        x, y = scales.linear([0, *steps]), scales.linear(returns)
        axes = canvas.panel(x, "environment steps, thousands", y, "mean return")
        band(axes, x(steps), y, returns.to_numpy(), GREY)
    last = rows.groupby(["task", "seed"], sort=False)["learning_curve"].last().groupby("task", sort=False)
    return canvas.finished(
        "Learning curves",
        "The return while the target policy trains: median and range over seeds.",
        f"Final return over seeds: {listed((f'{task} {span(seeds)}' for task, seeds in last), 6)}.",
    )
