"""How far `offjax.evaluate` is from the truth, and how often an `ok` is wrong, for each family of logs."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from families import FAMILIES, LOGS, Case, Family, as_a_user_has_it
from locomotion import trained
from rival_dr import doubly_robust
from scores import tables
from simulation import GAMMA

import offjax


def measure(case: Case, folder: Path) -> dict[str, Any]:
    """Errors and widths are shares of the truth."""
    path = case.path(folder)
    truth, truth_error = np.load(path)["truth"]
    began = time.process_time()
    found = offjax.evaluate(as_a_user_has_it(path), case.policy(), GAMMA)
    row = case._asdict() | {"held_out": FAMILIES[case.family].held_out, "truth": truth}
    row |= {"truth_error": truth_error / abs(truth), "verdict": found.verdict, "method": found.method}
    row |= {"uncovered": found.uncovered, "cpu_seconds": time.process_time() - began}
    values = {"error": found.value, **dict(zip(("low", "high"), found.interval or (None, None), strict=True))}
    values["plain_dr"] = doubly_robust(dict(np.load(path)), case.policy())
    values |= {name: opinion.value for name, opinion in found.estimates.items()}
    return row | {
        name: np.nan if value is None else (value - truth) / abs(truth) for name, value in values.items()
    }


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for controller in args.controllers:
        for family in args.families or FAMILIES:
            for task in FAMILIES[family].tasks:
                if not args.tasks or task in args.tasks:
                    yield from (Case(family, task, controller, one) for one in FAMILIES[family].behaviours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=[*FAMILIES, "locomotion"])
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--controllers", nargs="*", type=int, default=[100, 101, 102, 103])
    parser.add_argument("--run", nargs="+", metavar="FOLDER TASK", help="trained policies for locomotion")
    parser.add_argument("--logs", type=Path, default=LOGS, help="where logs are kept between runs")
    parser.add_argument("--out", type=Path, default=Path("accuracy.csv"), help="gains each log that it lacks")
    args = parser.parse_args()
    if args.run:
        tasks = {task: trained(Path(args.run[0]), task) for task in args.run[1:]}
        FAMILIES["locomotion"] = Family(tasks, 50_000, True, ("half", "noisy"))
    rows = pd.read_csv(args.out).to_dict("records") if args.out.exists() else []
    done = {Case(*(row[field] for field in Case._fields)) for row in rows}
    for case in cases(args):
        if case not in done:
            rows.append(measure(case, args.logs))
            pd.DataFrame(rows).to_csv(args.out, index=False, float_format="%.4g")
    print(tables(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
