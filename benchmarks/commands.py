"""Whole commands in fresh processes: start-up, sweeps, resuming, the report, and peak memory."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from timing import command_seconds, header, row

THERMOSTAT = Path(__file__).parents[1] / "examples" / "thermostat.py"


def sweep(label: str, config: str, out: Path, **settings: Any) -> None:
    pairs = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    resumed = out.exists()
    # A folder's first run starts with nothing compiled, and its later ones find what that left.
    cache = {"JAX_COMPILATION_CACHE_DIR": f"{out}-compiled"}
    seconds, megabytes = command_seconds("-m", "offjax", "sweep", config, "--out", out, *pairs, **cache)
    stages = json.loads((out / "run.json").read_text())["seconds"]
    times = (", ".join(f"{stage} {spent}" for stage, spent in task.items()) for task in stages.values())
    row(label, seconds, round(megabytes), "" if resumed else "; ".join(times))


def start_up() -> None:
    header("start-up", "s")
    row("`offjax --help`", min(command_seconds("-m", "offjax", "--help")[0] for _ in range(3)))
    script = "import jax, time; t = time.perf_counter(); from offjax import diagnose, fqi, lstd, moments"
    command = [sys.executable, "-c", f"{script}; print(time.perf_counter() - t)"]
    row("importing the kernels after `jax`", min(float(subprocess.check_output(command)) for _ in range(3)))


def main(more_presets: list[str]) -> None:
    start_up()
    header("command", "s", "peak MB", "seconds by stage, summed over workers")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for preset in ("quick", *more_presets):
            sweep(f"`sweep {preset}`", preset, folder / preset)
        sweep("`sweep quick` again", "quick", folder / "quick")
        sweep("with a new ridge", "quick", folder / "quick", ridges=[1e-6])
        sweep("with another", "quick", folder / "quick", ridges=[1e-5])
        row("`report` of that", *command_seconds("-m", "offjax", "report", folder / "quick"), "")

        own = folder / "own.toml"
        own.write_text(f'tasks = ["{THERMOSTAT}:make"]\ntarget = "{THERMOSTAT}:gentle"\nfourier.size = 16\n')
        for rows in (200_000, 2_000_000):
            sweep(f"{3 * rows:,} rows, d = 16", str(own), folder / f"rows-{rows}", rows=rows, seeds=1)
        for count in (10, 100):
            grid = {
                "ratios": np.linspace(0.02, 2, count)[1:].tolist(),
                "ridges": np.logspace(-8, 0, 100).tolist(),
            }
            out = folder / f"cells-{count}"
            sweep(f"{1000 * count:,} cells, d = 16", str(own), out, rows=20_000, intervals=False, **grid)
        row("`report` of that", *command_seconds("-m", "offjax", "report", out), "")


if __name__ == "__main__":
    main(sys.argv[1:])
