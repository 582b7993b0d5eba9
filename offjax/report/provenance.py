"""What the run was, what went wrong in it, and how long it took."""

import json

import pandas as pd

from offjax.report.sheet import Sheet
from offjax.report.view import View, where
from offjax.report.words import listed, number


def scope(view: View) -> str:
    axes = {"task": "task", "features": "feature map", "dataset": "dataset", "seed": "seed", "ridge": "ridge"}
    counts = [(len(view.cells), "cell"), *((view.cells[axis].nunique(), noun) for axis, noun in axes.items())]
    first, *others = (f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in counts)
    size = f" and {view.size:,.0f} target rows" if view.size > 0 and not view.scored.empty else ""
    return f"{first}: {', '.join(others)}. Unless said otherwise, results are at gamma {view.gamma:g}{size}."


def flags(view: View) -> list[tuple[str, str]]:
    """What a reader must know before trusting any figure: (heading, explanation)."""
    failed = json.loads(view.results.attrs.get("failures", "{}"))
    found = [("Failed task", f"{task}: {message}") for task, message in failed.items()]

    def positive(name: str) -> list[tuple[str, pd.DataFrame]]:
        rows = view.variables(name)
        return list(rows[rows[name] > 0].groupby("task", sort=False))

    for task, rows in positive("weak_target"):
        seeds = f"seed{'s' * (len(rows) > 1)} {', '.join(map(str, rows['seed']))}"
        found.append(("Weak target", f"{task}: the target policy of {seeds} is little better than random."))
    for task, rows in positive("dropped_rows"):
        count = rows["dropped_rows"].sum()
        found.append(
            ("Dropped rows", f"{task}: {count:,.0f} rows were dropped because they were not finite.")
        )
    for task, rows in where(view.unscored, leaks=True).groupby("task", sort=False):
        cases = listed((rows["dataset"] + " with " + rows["features"]).unique())
        text = (
            f"{task}: the target policy reaches features that the data lacks, in {cases}. Those estimates "
            "can be far outside their intervals."
        )
        found.append(("Leak", text))
    return found


def stage_seconds(view: View) -> Sheet | None:
    seconds = json.loads(view.results.attrs.get("seconds", "{}"))
    frame = pd.DataFrame(list(seconds.values()), index=list(seconds), dtype=float)
    if frame.empty:
        return None
    totals = frame.sum()
    return Sheet(
        "Seconds by stage",
        "The time that each task spent in each stage.",
        f"The longest stage is {totals.idxmax()}: {number(totals.max())} of {number(totals.sum())} seconds.",
        frame.rename_axis("task").reset_index(),
    )
