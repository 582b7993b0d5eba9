"""`offjax inspect`."""

import dataclasses
import json
from typing import Annotated, Any

import typer

from offjax.cli import reading
from offjax.cli.common import one_line_errors


def inspect(
    log: reading.LogPath,
    column: reading.Column = None,
    ends: reading.Ends = "auto",
    time_limit: reading.TimeLimit = None,
    layout: reading.Layout = "auto",
    bandit: reading.Bandit = False,
    gamma: Annotated[float, typer.Option(metavar="G", help="The discount of the mean logged return.")] = 0.99,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Show how a log is read: its columns, its episodes, and whatever had to be dropped or guessed."""
    with one_line_errors():
        from offjax.data.log import read_log

        kinds: dict[str, Any] = {"ends": ends, "layout": layout}  # read_log checks them
        columns = reading.column_map(column)
        audit = read_log(
            log, columns=columns, time_limit=time_limit, bandit=bandit, gamma=gamma, **kinds
        ).audit
    print(json.dumps(dataclasses.asdict(audit), indent=2) if as_json else audit)
