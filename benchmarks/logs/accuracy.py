"""How far `offjax.evaluate` is from the simulator's truth, and how often an `ok` is wrong."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from controllers import controller
from tasks import BEHAVIOURS, GAMMA, HELD_OUT, LOGS, TASKS, make_log, rival_curve

import offjax


def measure(task: str, index: int, behaviour: str, args: argparse.Namespace) -> dict[str, Any]:
    path = make_log(args.logs, task, index, behaviour)
    truth = float(np.load(path)["truth"][0])
    found = offjax.evaluate(path, controller(task, index), GAMMA)
    row = {
        "task": task,
        "controller": index,
        "behaviour": behaviour,
        "truth": truth,
        "verdict": found.verdict,
    }
    row |= {"uncovered": found.uncovered, "disagreement": found.disagreement / abs(truth)}
    row["error"] = np.nan if found.value is None else found.value / truth - 1
    if found.interval:
        row["half_width"] = np.ptp(found.interval) / 2 / abs(truth)
    if args.rival:
        # The mean of the last records, since single ones wander.
        row["rival_error"] = (
            rival_curve(args.rival, path, f"--seconds={args.seconds}")[-5:, 2].mean() / truth - 1
        )
    return row


def summary(rows: pd.DataFrame) -> pd.Series:
    ok, error = rows.verdict == "ok", rows.error.abs()
    counts = {
        "logs": len(rows),
        "ok, right": (ok & (error <= 0.05)).sum(),
        "ok, wrong": (ok & (error > 0.05)).sum(),
    }
    counts |= {verdict: (rows.verdict == verdict).sum() for verdict in ("doubtful", "unusable")}
    errors = {"ok": error[ok], "doubtful": error[~ok]}
    if "rival_error" in rows:
        errors["d3rlpy"] = rows.rival_error.abs()
        counts["d3rlpy wrong"] = (errors["d3rlpy"] > 0.05).sum()
    return pd.Series(counts | {f"median error, {k}": f"{v.dropna().median():.1%}" for k, v in errors.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--controllers", nargs="+", type=int, default=[100, 101, 102, 103])
    parser.add_argument("--behaviours", nargs="+", choices=BEHAVIOURS, default=BEHAVIOURS)
    parser.add_argument("--rival", metavar="PYTHON", help="also run d3rlpy's FQE with this interpreter")
    parser.add_argument("--seconds", type=float, default=60, help="of CPU for d3rlpy on each log")
    parser.add_argument("--logs", type=Path, default=LOGS, help="where logs are kept between runs")
    parser.add_argument("--out", type=Path, default=Path("accuracy.csv"), help="gains a row for each log")
    args = parser.parse_args()
    rows = []
    for case in itertools.product(args.tasks, args.controllers, args.behaviours):
        rows.append(measure(*case, args))
        (table := pd.DataFrame(rows)).to_csv(args.out, index=False, float_format="%.4g")
    groups = dict([*table.groupby("behaviour"), *table.groupby("task")])
    groups |= {"held-out tasks": table[table.task.isin(HELD_OUT)], "all": table}
    print(pd.DataFrame({name: summary(group) for name, group in groups.items()}).T.to_string())


if __name__ == "__main__":
    main()
