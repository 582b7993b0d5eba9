"""`offjax check`."""

import json
import logging
import sys
from typing import Annotated

import typer

from offjax.cli.common import one_line_errors, set_up_for_sweeps


def check(as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False) -> None:
    """Try every path of a sweep on this machine, and predict how long the published study would take."""
    set_up_for_sweeps()
    logging.getLogger("offjax").setLevel(logging.ERROR)  # the trial sweeps' policies are weak on purpose
    with one_line_errors():
        from offjax.check.run import describe_machine, run_checks
        from offjax.study.runtime.devices import find_devices

        devices = find_devices()
        machine, findings = describe_machine(devices), []
        if not as_json:
            print(*(f"{name}: {text}" for name, text in machine.items()), sep="\n", end="\n\n")
            print(_row("stage", "result", "seconds", "seen"), _row("---", "---", "---", "---"), sep="\n")
        for found in run_checks(devices):
            findings.append(found)
            if not as_json:
                print(
                    _row(found.stage, "ok" if found.passed else "FAILED", found.seconds, found.seen),
                    flush=True,
                )
    if as_json:
        print(json.dumps(machine | {"checks": [found._asdict() for found in findings]}, indent=2))
    if failed := [found.stage for found in findings if not found.passed]:
        print(f"error: these stages failed: {'; '.join(failed)}", file=sys.stderr)
        raise typer.Exit(1)


def _row(stage: str, result: str, seconds: object, seen: str) -> str:
    return f"| {stage:<24} | {result:<6} | {seconds:>7} | {seen} |"
