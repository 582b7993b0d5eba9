"""The run folder: its format, its record, and what happens to results that are replaced."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from etils import epath

from offjax.errors import InputError
from offjax.store.files import write_atomically

FORMAT = 2
SETTINGS = ("config.toml", "run.json")
RESULTS = ("results.nc", "results.csv", "report.html", "figures", "tables")

Folder = str | os.PathLike[str]


class RunSpec(NamedTuple):
    folder: str
    task: str | None
    seed: int | None


def read_record(folder: epath.Path) -> dict[str, Any]:
    """What `run.json` holds: the format, versions, devices and times. Empty unless a sweep wrote it."""
    path = folder / "run.json"
    try:
        record = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        return {}
    ours = isinstance(record, dict) and str(record.get("versions")).startswith("offjax ")
    return record if ours else {}


def write_record(folder: epath.Path, record: Mapping[str, Any]) -> None:
    write_atomically(folder / "run.json", json.dumps({**record, "format": FORMAT}, indent=2).encode())


def check_format(folder: epath.Path) -> None:
    if (found := read_record(folder).get("format", FORMAT)) > FORMAT:
        raise InputError(f"{folder} has format {found}, but this offjax reads up to {FORMAT}; upgrade offjax")


def archive(folder: epath.Path, with_checkpoints: bool = False) -> epath.Path:
    """Copy the settings and move the results to a new folder under previous/.

    results.nc is copied, so that a stop at any point leaves it where the next run looks for its grid.
    """
    number = 1
    while (kept := folder / "previous" / str(number)).exists():
        number += 1
    kept.mkdir(parents=True)
    for name in (*SETTINGS, *RESULTS, *(["checkpoints"] if with_checkpoints else [])):
        if not (folder / name).exists():
            continue
        if name in (*SETTINGS, "results.nc"):
            write_atomically(kept / name, (folder / name).read_bytes())
        else:
            (folder / name).rename(kept / name)
    return kept


def parse_run_spec(spec: str) -> RunSpec | None:
    """Read `DIR`, `DIR:task` or `DIR:task/seed`. None if it names no run folder."""
    colons = [i for i, letter in enumerate(spec) if letter == ":" and spec[i + 1 : i + 3] != "//"]
    for end in (len(spec), *colons):
        if end and all((epath.Path(spec[:end]) / name).exists() for name in ("config.toml", "checkpoints")):
            task, _, seed = spec[end + 1 :].rpartition("/")
            if seed.isdigit():
                return RunSpec(spec[:end], task or None, int(seed))
            return RunSpec(spec[:end], spec[end + 1 :] or None, None)
    return None
