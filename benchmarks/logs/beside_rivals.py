"""Median errors of offjax, plain doubly robust and d3rlpy's FQE, on logs that `accuracy.py` has measured."""

import argparse
from pathlib import Path

import pandas as pd
from families import LOGS, Case
from rival_command import fqe_curve
from scores import markdown


def medians(rows: pd.DataFrame) -> dict[str, object]:
    errors = {
        "offjax": rows.error.fillna(float("inf")),
        "plain doubly robust": rows.plain_dr,
        "d3rlpy": rows.d3rlpy,
    }
    shown = {name: f"{one.abs().median():.1%}" if one.notna().all() else "" for name, one in errors.items()}
    return {"logs": len(rows), **shown}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("accuracy", type=Path)
    parser.add_argument("python", help="the interpreter of an environment with d3rlpy")
    parser.add_argument("--every", type=int, default=1, help="run d3rlpy on only each so-manyth log")
    parser.add_argument("--seconds", type=float, default=60, help="of CPU for d3rlpy on each log")
    parser.add_argument("--logs", type=Path, default=LOGS)
    parser.add_argument(
        "--out", type=Path, default=Path("beside-d3rlpy.csv"), help="gains each log that it lacks"
    )
    args = parser.parse_args()
    rows = pd.read_csv(args.accuracy).query("family != 'locomotion'")
    measured = pd.read_csv(args.out).to_dict("records") if args.out.exists() else []
    done = {Case(*(row[field] for field in Case._fields)) for row in measured}
    for row in rows[:: args.every].to_dict("records"):
        if (case := Case(*(row[field] for field in Case._fields))) not in done:
            curve = fqe_curve(args.python, case.path(args.logs), case.policy(), f"--seconds={args.seconds}")
            # The mean of the last records, since single ones wander.
            error = (curve[-5:, 2].mean() - row["truth"]) / abs(row["truth"])
            measured.append(case._asdict() | {"steps": int(curve[-1, 1]), "d3rlpy": error})
            pd.DataFrame(measured).to_csv(args.out, index=False, float_format="%.4g")
    rows = rows.merge(pd.DataFrame(measured), how="left", on=list(Case._fields))
    groups = {"discrete actions": ["plain_dr"], "run by d3rlpy": ["d3rlpy"], "both": ["plain_dr", "d3rlpy"]}
    print(markdown("median error", {name: medians(rows.dropna(subset=has)) for name, has in groups.items()}))


if __name__ == "__main__":
    main()
