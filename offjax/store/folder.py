"""The run folder: its format, and where each stage's output lies."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from typing import Any

from etils import epath

from offjax.errors import InputError
from offjax.store.files import Arrays, DamagedError, load_arrays, save_arrays, write_atomically

FORMAT = 1
OUTPUTS = ("config.toml", "run.json", "results.nc", "results.csv", "report.html", "figures", "tables")

log = logging.getLogger("offjax")


def read_record(folder: epath.Path) -> dict[str, Any]:
    """What `run.json` holds: the format version, library versions, devices and times."""
    path = folder / "run.json"
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged; delete it and run the sweep again") from error


def write_record(folder: epath.Path, record: Mapping[str, Any]) -> None:
    write_atomically(folder / "run.json", json.dumps({"format": FORMAT, **record}, indent=2).encode())


def check_format(folder: epath.Path) -> None:
    if (found := read_record(folder).get("format", FORMAT)) > FORMAT:
        raise InputError(f"{folder} has format {found}, but this offjax reads up to {FORMAT}; upgrade offjax")


def archive_outputs(folder: epath.Path) -> epath.Path:
    """Move the results aside, with their config. Stages stay, since their keys cannot collide."""
    number = 1
    while (kept := folder / "previous" / str(number)).exists():
        number += 1
    kept.mkdir(parents=True)
    for name in OUTPUTS[:2]:
        if (folder / name).exists():
            (folder / name).copy(kept / name)
    for name in OUTPUTS[2:]:
        if (folder / name).exists():
            (folder / name).rename(kept / name)
    return kept


def file_name(name: str) -> str:
    """A user's name as one safe path component, distinct for distinct names."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


class Shelf:
    """The stage outputs of one task and seed. Each is named by a key of all that it depends on."""

    def __init__(self, folder: epath.Path, task: str, seed: int) -> None:
        self.path = folder / "checkpoints" / file_name(task) / f"seed-{seed}"

    def file(self, stage: str, key: str) -> epath.Path:
        return self.path / f"{file_name(stage)}-{key}.npz"

    def load(self, stage: str, key: str) -> Arrays | None:
        """None if the stage has still to run."""
        path = self.file(stage, key)
        try:
            return load_arrays(path) if path.exists() else None
        except DamagedError as error:
            set_aside(path, error)
            return None

    def save(self, stage: str, key: str, arrays: Mapping[str, Any]) -> None:
        save_arrays(self.file(stage, key), arrays)


def set_aside(path: epath.Path, error: DamagedError) -> None:
    number = 1
    while (kept := path.parent / f"damaged-{number}-{path.name}").exists():
        number += 1
    path.rename(kept)
    log.warning("%s. It is now %s, and its work will be done again.", error, kept.name)
