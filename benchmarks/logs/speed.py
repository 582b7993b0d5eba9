"""Seconds and peak memory of `offjax evaluate` and of each log reader, each in a fresh process."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from families import FAMILIES, Case, as_a_user_has_it
from rival_command import fqe_curve

import offjax

CASE, ROWS = Case("control", "cartpole", 1, "half"), FAMILIES["control"].rows
TARGET = CASE.policy()
FILES = ("log.npz", "log.h5", "minari", "log.parquet", "log.csv", "log.jsonl")


def in_fresh_process(job: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(job, *args).result()


def timed(name: str, *args: Any) -> str:
    """Call one of offjax's functions. Importing it is not timed, and compiling is."""
    function = getattr(offjax, name)
    wall, cpu = time.perf_counter(), sum(os.times()[:4])  # with that of child processes
    found = function(*(TARGET if arg == "target" else arg for arg in args))
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )
    answer = f"{found.verdict} {found.value}" if name == "evaluate" else f"{found.audit.mean_return:.4f}"
    return f"{wall:6.2f} s ({cpu:.2f} s of CPU), {memory:.2f} GiB: {answer}"


def write_log(source: Path, rows: int, path: Path) -> None:
    """Copies of the source, each nudged so that no observation repeats."""
    import h5py
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    copies = rows // ROWS
    log = {name: np.concatenate([v] * copies) for name, v in as_a_user_has_it(source).items()}
    for name in ("obs", "next_obs"):
        log[name][:, 0] += np.arange(copies, dtype=np.float32).repeat(ROWS) * 1e-6
    wide = {name: v for name, v in log.items() if v.ndim == 1}
    table = pa.table(
        wide | {f"{name}_{i}": log[name][:, i] for name in ("obs", "next_obs") for i in range(4)}
    )
    if path.suffix == ".npz":
        np.savez(path, **log)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(log)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".jsonl":
        for batch in table.to_batches(ROWS):
            pd.DataFrame(batch.to_pandas()).to_json(path, orient="records", lines=True, mode="a")
    else:
        write_minari(log, path)


def write_minari(log: dict[str, np.ndarray], path: Path) -> None:
    import h5py

    names = {
        "actions": "action",
        "rewards": "reward",
        "terminations": "terminated",
        "truncations": "truncated",
    }
    stops = np.flatnonzero(log["terminated"] | log["truncated"]) + 1
    path.mkdir()
    with h5py.File(path / "main_data.hdf5", "w") as file:
        for index, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
            group = file.create_group(f"episode_{index}")
            group.update({name: log[column][start:stop] for name, column in names.items()})
            group["observations"] = np.vstack([log["obs"][start:stop], log["next_obs"][stop - 1]])


def write_table(rows: int, path: Path, states: int = 5000, actions: int = 36, steps: int = 100) -> None:
    rng = np.random.default_rng(0)
    successors, reward = rng.integers(states, size=(states, actions, 3)), rng.random((states, actions))
    action, visited = (
        rng.integers(actions, size=(rows // steps, steps)),
        [rng.integers(states, size=rows // steps)],
    )
    for taken in action.T:
        visited.append(successors[visited[-1], taken, rng.integers(3, size=len(taken))])
    obs, action = np.stack(visited, 1), action.ravel()
    log = {"obs": obs[:, :-1].ravel(), "action": action, "next_obs": obs[:, 1:].ravel()}
    np.savez(
        path,
        **log,
        reward=reward[log["obs"], action],
        terminated=action < 0,
        episode=np.arange(rows) // steps,
    )


def time_command(log: Path, scratch: Path, rival: str | None) -> None:
    # Importing this file would load every simulator, so the command gets the policy alone.
    (scratch / "policy.pickle").write_bytes(cloudpickle.dumps(TARGET))
    (scratch / "policy.py").write_text(
        f"import pickle\nact = pickle.load(open({str(scratch / 'policy.pickle')!r}, 'rb'))"
    )
    np.savez(plain := scratch / "log.npz", **as_a_user_has_it(log))
    command = [
        sys.executable,
        "-m",
        "offjax",
        "evaluate",
        plain,
        "--policy",
        f"{scratch}/policy.py:act",
        "--json",
    ]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled")}
    for state in ("cold", "compiled programs cached"):
        began, cpu = time.perf_counter(), sum(os.times()[:4])
        found = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
        print(
            f"offjax evaluate, {state}: {time.perf_counter() - began:.1f} s",
            f"({sum(os.times()[:4]) - cpu:.1f} s of CPU):",
            found["verdict"],
            found["value"],
        )
    print(f"true value: {np.load(log)['truth'][0]:.2f}")
    for threads in (1, 2) if rival else ():
        began = time.perf_counter()
        training, steps, value = fqe_curve(
            str(rival), log, TARGET, "--stop-within=0.05", f"--threads={threads}"
        )[-1]
        print(
            f"d3rlpy FQE, {threads} threads, until within 5% or 60 s: {time.perf_counter() - began:.1f} s "
            f"({training:.1f} s training, {steps:.0f} steps): {value:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", type=int, default=[ROWS, 10 * ROWS], help="multiples of 100000")
    parser.add_argument("--files", nargs="*", choices=FILES, default=FILES)
    parser.add_argument("--rival", metavar="PYTHON", help="also run d3rlpy's FQE with this interpreter")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    source = in_fresh_process(CASE.path)
    with tempfile.TemporaryDirectory() as scratch:
        time_command(source, Path(scratch), args.rival)
    for rows in args.rows:
        for name in (*args.files, "table.npz"):
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch) / name
                if name == "table.npz":
                    in_fresh_process(write_table, rows, path)
                    print(
                        f"{rows:>10,} rows, 5,000 x 36 table   ",
                        in_fresh_process(timed, "evaluate", path, "uniform"),
                    )
                    continue
                in_fresh_process(write_log, source, rows, path)
                print(f"{rows:>10,} rows, read {name:14}", in_fresh_process(timed, "read_log", path))
                if name == "log.npz":
                    print(
                        f"{rows:>10,} rows, evaluate CartPole  ",
                        in_fresh_process(timed, "evaluate", path, "target"),
                    )


if __name__ == "__main__":
    main()
