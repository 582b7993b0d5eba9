"""The arguments that say how to read a log, which `evaluate` and `inspect` share."""

from pathlib import Path
from typing import Annotated

import typer

from offjax.errors import InputError

LogPath = Annotated[
    Path, typer.Argument(help="A CSV, JSON, Parquet, Feather, NPZ or HDF5 file, or a folder of a dataset.")
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="Name a column, as in reward=profit or obs=x,y. With step= none is the step.",
    ),
]
Ends = Annotated[
    str,
    typer.Option(metavar="KIND", help="terminal or time-limit: what the ends are, if the log does not say."),
]
TimeLimit = Annotated[
    int | None,
    typer.Option(metavar="STEPS", help="The length at which episodes were cut, if the log does not say."),
]
Layout = Annotated[
    str,
    typer.Option(
        metavar="KIND", help="steps, next-step, same-step, rlds or dreamer: what the rows around an end hold."
    ),
]
Bandit = Annotated[bool, typer.Option("--bandit", help="Read each row as one decision by itself.")]


def column_map(pairs: list[str] | None) -> dict[str, str]:
    for text in pairs or ():
        if "=" not in text:
            raise InputError(f"--column takes ROLE=NAME, as in reward=profit, but got {text!r}")
    return dict(text.split("=", 1) for text in pairs or ())
