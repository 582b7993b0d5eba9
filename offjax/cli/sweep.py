"""`offjax sweep` and `offjax report`."""

import sys
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from offjax.cli.common import one_line_errors, set_up_for_sweeps

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    config: Annotated[str, Argument(help="A TOML file, or a preset such as quick, paper or phase.")],
    out: Annotated[str | None, Option(metavar="DIR", help="The run folder. [default: runs/NAME]")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
    more: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print cells, steps, time, memory and disk, and stop.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Move the folder's results to previous/.")] = False,
    coordinator: Annotated[str | None, Option(metavar="HOST:PORT|auto", help="Run on several hosts.")] = None,
    processes: Annotated[int | None, Option(help="The number of hosts.")] = None,
    process_id: Annotated[int | None, Option(help="This host's number, from 0.")] = None,
) -> None:
    """Train policies, collect data and evaluate every cell. Run it again to continue or extend a folder."""
    set_up_for_sweeps()
    out = out or f"runs/{PurePath(config).stem}"
    with one_line_errors():
        from offjax.study.loading import load_config, parse_settings

        resolved = load_config(config, parse_settings([*(settings or []), *(more or [])]))
        if not (coordinator or dry_run or overwrite):
            from offjax.store.files import absolute
            from offjax.study.resume import finished_results

            if (finished := finished_results(resolved, absolute(out))) is not None:
                _print_summary(finished, out)
                return
        from offjax.study import run
        from offjax.study.runtime import hosts

        if coordinator:
            hosts.connect(coordinator, processes, process_id)
        if dry_run:
            for line in run.dry_run(resolved, out, overwrite):
                print(line)
            return
        try:
            _print_summary(run.sweep(resolved, out, overwrite=overwrite), out)
        except run.TasksFailedError as error:
            if error.results is not None:
                _print_summary(error.results, out)
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(1) from None


def report(folder: Annotated[str, Argument(metavar="DIR", help="A run folder.")]) -> None:
    """Rebuild report.html, the figures and the tables from a run folder's results."""
    with one_line_errors():
        from etils import epath

        from offjax.report.page import write_report
        from offjax.store.results import load_results

        write_report(load_results(folder), epath.Path(folder))
    print(f"{folder}/report.html")


def _print_summary(results: "xr.Dataset", out: str) -> None:
    from offjax.report.tables import summary

    if {"gamma", "size"} & results.sizes.keys():
        gamma, size = results.gamma.values.flat[0], results["size"].values.flat[-1]
        print(f"At gamma {gamma:g} and {size:,} target rows; results.csv has the others.")
    print(summary(results).to_string(index=False))
    print(f"\nReport: {out}/report.html\nFigures: {out}/figures\nCells: {out}/results.csv")
