"""Tables of the estimators' errors, failures, ridges and diagnostics."""

import numpy as np
import pandas as pd

from offjax.report.sheet import Sheet, over_seeds
from offjax.report.view import CASE, View, at_smallest_ridge, where
from offjax.report.words import ESTIMATE_DIGITS, failures, listed, number, share, worst_against_best


def errors(view: View, estimator: str) -> Sheet | None:
    rows = where(view.oracle, estimator=estimator)
    if rows.empty:
        return None
    oracle = over_seeds(
        rows,
        CASE,
        {
            "oracle ridge": ("ridge", "first"),
            "median error": ("error", "median"),
            "mean": ("error", "mean"),
            "sd": ("error", "std"),
            "seeds": ("seed", "size"),
            "failed": ("failed", "sum"),
        },
    )
    chosen = over_seeds(
        _chosen(where(view.scored, estimator=estimator)),
        CASE,
        {
            "chosen ridge": ("ridge", lambda ridges: ridges.mode().max()),
            "chosen error": ("error", "median"),
            "regret": ("regret", "median"),
            "seeds within 2x": ("near", "sum"),
        },
    )
    return Sheet(
        f"{estimator.upper()} error",
        "RMSE over seeds at the oracle ridge, which needs the truth; failed seeds stay in every statistic. "
        "Then the ridge that most seeds chose from the data alone, with the medians of each seed's error "
        "at its own choice and of its regret: that error over the oracle's.",
        f"{worst_against_best(rows)} {share(rows['failed'])} fits failed.",
        oracle.merge(chosen, how="left", on=CASE),
    )


def _chosen(rows: pd.DataFrame) -> pd.DataFrame:
    """A regret that is undefined is 1 for an exact fit, and otherwise counts against the choice."""
    rows = where(rows, chosen=1)
    regret = rows["regret"].fillna(pd.Series(np.where(rows["error"] == 0, 1, np.inf), rows.index))
    return rows.assign(regret=regret, near=regret <= 2)


def ridge_choice(view: View) -> Sheet | None:
    rows = _chosen(view.judged)
    if rows.empty or view.judged["ridge"].nunique() < 2:
        return None
    columns = {
        "choices": ("near", "size"),
        "within 2x": ("near", "sum"),
        "share": ("near", "mean"),
        "median regret": ("regret", "median"),
        "worst regret": ("regret", "max"),
        "failed": ("failed", "sum"),
    }
    near = rows.groupby("estimator", sort=False)["near"]
    parts = (f"{share(flags)} {name.upper()} choices ({flags.mean():.0%})" for name, flags in near)
    return Sheet(
        "The ridge chosen from data, against the oracle",
        "One choice for each dataset, seed, size and gamma. Regret is the error at the chosen ridge over the "
        "error at the oracle ridge. It can be below 1, since the oracle serves all seeds at once.",
        f"The error is within 2x of the oracle's in {' and '.join(parts)}.",
        over_seeds(rows, ["task", "features", "estimator"], columns),
    )


def failed_fits(view: View) -> Sheet | None:
    by = [*CASE, "estimator", "ridge"]
    rows = view.main[view.main.groupby(by)["failed"].transform("any").astype(bool)]
    if rows.empty:
        return None
    statuses = pd.get_dummies(rows["status"]).reindex(
        columns=["ok", "diverged", "singular", "not finite"], fill_value=0
    )
    counts = view.main.groupby("estimator", sort=False)["status"].agg(failures)
    return Sheet(
        "Failed fits",
        "Seeds by status, wherever one failed. Divergence is judged from FQI's iterates.",
        f"Over all ridges: {listed(f'{name.upper()} {count}' for name, count in counts.items() if count)}.",
        statuses.groupby([rows[column] for column in by], sort=False).sum().reset_index(),
    )


def predicted_divergence(view: View) -> Sheet | None:
    rows = where(view.cells, estimator="fqi").dropna(subset="spectral_radius")
    if rows.empty:
        return None
    predicted, diverged = rows["spectral_radius"] >= 1, rows["status"] == "diverged"
    outcomes = pd.DataFrame(
        {
            "radius ≥ 1, diverged": predicted & diverged,
            "radius ≥ 1, did not": predicted & ~diverged,
            "radius < 1, diverged": ~predicted & diverged,
            "radius < 1, did not": ~predicted & ~diverged,
        }
    )
    groups = [rows["task"], rows["features"]]
    frame = outcomes.groupby(groups, sort=False).sum()
    frame["agreement"] = (predicted == diverged).groupby(groups).mean()
    sides = {"of 1 or more": diverged[predicted], "below 1": diverged[~predicted]}
    counts = [
        f"{share(cells)} cells with a radius {side}" for side, cells in sides.items() if not cells.empty
    ]
    return Sheet(
        "Did the radius predict divergence?",
        "Every FQI cell. Divergence is judged from the iterates, never from the radius. A radius just "
        "above 1 can need more rounds than were run.",
        f"FQI diverged in {' and in '.join(counts)}.",
        frame.reset_index(),
    )


def diagnostics(view: View) -> Sheet | None:
    rows = at_smallest_ridge(view.main)
    if rows.empty:
        return None
    names = [
        "spectral_radius",
        "sigma_min",
        "lyapunov_norm",
        "lyapunov_cond",
        "shift",
        "start_shift",
        "kappa",
    ]
    names += ["rank", "scaled_rank", "leak", "start_leak", "sampled_leverage"]
    return Sheet(
        "Diagnostics",
        f"Medians over seeds at the smallest ridge, {number(rows['ridge'].iloc[0])}. With a leak, the "
        "target policy reaches features that the data lacks, and the other numbers can look healthy while "
        "the estimate is wrong.",
        f"{share(rows['leaks'])} cells leak, and {share(rows['spectral_radius'] >= 1)} have a radius of 1 "
        "or more.",
        over_seeds(rows, CASE, {name: (name, "median") for name in names}),
    )


def estimates(view: View) -> Sheet | None:
    rows = where(view.unscored, chosen=1)
    if rows.empty:
        return None
    columns = [*CASE, "seed", "estimator", "ridge", "status", "value", "value_low", "value_high"]
    columns += ["standard_error", "heldout_error", "spectral_radius", "sigma_min", "leak", "start_leak"]
    width = (rows["value_high"] - rows["value_low"])[~rows["failed"]].median()
    interval = "No fit has an interval" if np.isnan(width) else f"The median interval is {number(width)} wide"
    return Sheet(
        "Estimates and their diagnostics",
        "At the ridge chosen from the data. Intervals are by jackknife, and cover sampling noise only.",
        f"{interval}. {share(rows['failed'])} fits failed.",
        rows[columns],
        ESTIMATE_DIGITS,
    )
