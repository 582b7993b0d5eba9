"""`offjax evaluate`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from offjax.cli import reading
from offjax.cli.common import keep_compiled_programs, one_line_errors
from offjax.errors import InputError


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def evaluate(
    log: reading.LogPath,
    policy: Annotated[
        list[str],
        _option(
            "SPEC",
            "file.py:function, module:function, uniform, logged, column:NAME, or RUN_FOLDER[:task[/seed]]. "
            "Repeat it to rank several.",
        ),
    ],
    gamma: Annotated[float, _option("G", "The discount, from 0 to 1.")] = 0.99,
    horizon: Annotated[int | None, _option("STEPS", "Count only so many steps of the return.")] = None,
    starts: Annotated[
        Path | None, _option("FILE.npy", "Start observations, if not each episode's first.")
    ] = None,
    method: Annotated[
        str, _option("NAME", "Force doubly-robust, returns, table, corrected-model, model or linear.")
    ] = "auto",
    tolerance: Annotated[str, _option("ERROR", "The error that an ok may have, as in 0.02 or 2%.")] = "5%",
    features: Annotated[str, _option("SPEC", "auto, one-hot, fourier, a function or a run folder.")] = "auto",
    ridge: Annotated[float | None, _option("R", "Use this ridge rather than choose one.")] = None,
    column: reading.Column = None,
    ends: reading.Ends = "auto",
    time_limit: reading.TimeLimit = None,
    layout: reading.Layout = "auto",
    bandit: reading.Bandit = False,
    seed: Annotated[int, _option("N", "For the fits, held-out episodes and samplers.")] = 0,
    save_q: Annotated[Path | None, _option("FILE.npz", "Save the fitted Q, for offjax.load_q.")] = None,
    report: Annotated[Path | None, _option("FILE.html", "Write one page for a colleague.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Estimate a policy's value from a log, and say whether to believe it."""
    keep_compiled_programs()
    # Users' code may print, and must not spoil the JSON.
    with one_line_errors(), contextlib.redirect_stdout(sys.stderr):
        from offjax.data.log import scored_among
        from offjax.estimators.fitted_q import check_replaceable
        from offjax.evaluation import evaluate as evaluation
        from offjax.evaluation import page
        from offjax.store.files import absolute, write_atomically
        from offjax.store.spec import resolve_features, resolve_policy

        if save_q and len(policy) > 1:
            raise InputError("--save-q takes one policy")
        if save_q:
            check_replaceable(save_q)
        if report:
            page.check_replaceable(report)
        built_in = ("uniform", "logged", *scored_among(policy))
        policies = {spec: resolve_policy(spec, built_in) for spec in policy}
        found = evaluation.evaluate(
            log,
            policies if len(policy) > 1 else policies[policy[0]],
            gamma,
            horizon=horizon,
            starts=starts and _load_starts(starts),
            method=method,
            tolerance=tolerance,
            features=resolve_features(features, evaluation.BUILT_IN_FEATURES),
            ridge=ridge,
            columns=reading.column_map(column),
            ends=ends,
            time_limit=time_limit,
            layout=layout,
            bandit=bandit,
            seed=seed,
            progress=lambda stage: print(f"{stage}...", flush=True),
        )
        if report:
            html = found.to_html(policy[0]) if isinstance(found, evaluation.Evaluation) else found.to_html()
            write_atomically(absolute(report), html.encode())
        if save_q and isinstance(found, evaluation.Evaluation):
            found.q.save(save_q) if found.q else print(f"{save_q} was not written: the fit is unusable")
    print(json.dumps(found.to_dict(), indent=2) if as_json else f"{found.audit}\n\n{found}")


def _load_starts(path: Path) -> Any:
    import numpy as np

    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise InputError(f"{path} is not an array of numbers written by numpy.save") from error
