"""The `offjax` command: argument parsing and printing only. Commands import their work when they run."""

import typer

from offjax.cli import check, evaluate, inspect, sweep

app = typer.Typer(
    help="Offline policy evaluation: can this policy's value be estimated from that data?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(sweep.sweep)
app.command()(sweep.report)
app.command()(check.check)
app.command()(evaluate.evaluate)
app.command()(inspect.inspect)
