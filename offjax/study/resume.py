"""How a config meets what is already in its run folder."""

import importlib.metadata
import logging
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import xarray as xr
from etils import epath

from offjax.errors import InputError
from offjax.report import tables
from offjax.store.cache import set_aside
from offjax.store.files import DamagedError, digest, is_bucket
from offjax.store.folder import FORMAT, RESULTS, SETTINGS, archive, check_format, read_record
from offjax.store.lock import locked
from offjax.store.results import expanded, load_results
from offjax.study.config import GRID_KEYS, Config, Task
from offjax.study.loading import load_config

LIBRARIES = (
    "offjax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "gymnax",
    "brax",
    "mujoco",
    "numpy",
)
_HARMLESS = ("checkpoint_seconds", "task")
# More entries in these tables join a task's results, as more values of a grid key do.
_NAMED = ("features", "behaviours", "logs")

log = logging.getLogger("offjax")


def versions() -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in LIBRARIES)


def check_folder(folder: epath.Path) -> None:
    """Refuse to write over files that no sweep made."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    check_format(folder)
    if not read_record(folder) and not any(folder.glob("checkpoints/*/seed-*/*-????????????????.npz")):
        for name in (*SETTINGS, *RESULTS):
            if (folder / name).exists():
                raise InputError(f"{folder} is not a run folder but holds {name}; choose another --out")


def clear_the_way(folder: epath.Path) -> None:
    """Set aside what this version cannot build on."""
    record = read_record(folder)
    if not record and (folder / "run.json").exists():
        set_aside(folder / "run.json", DamagedError(f"{folder / 'run.json'} is damaged"))
    if record.get("format", FORMAT) < FORMAT:
        kept = archive(folder, with_checkpoints=True)
        for name in ("results.nc", "run.json", "config.toml"):
            (folder / name).unlink(missing_ok=True)
        log.warning(
            "This folder has format 1, whose data stops at the episode limit and whose stages do not say "
            "which code made them, so none is reused. That run is now in %s, whole.",
            kept,
        )


def earlier_results(folder: epath.Path) -> xr.Dataset | None:
    try:
        return load_results(folder)
    except InputError:  # there are none, or they are damaged and will be set aside when new ones come
        return None


def joined_config(config: Config, folder: epath.Path) -> Config:
    """The config with the folder's finished grid added to its own. Other differences are refused."""
    if (results := earlier_results(folder)) is None or read_record(folder).get("format", FORMAT) < FORMAT:
        return config
    # The results' own copy, since a user may edit config.toml.
    stored = load_config(tomllib.loads(results.attrs["config"]))
    new, old = config.model_dump(exclude_none=True), stored.model_dump(exclude_none=True)
    changes = [
        c for key in new if key not in (*GRID_KEYS, *_HARMLESS) for c in _changes(key, old[key], new[key])
    ]
    for name in set(config.tasks) & set(results.task.values.tolist()):
        before, now = old["task"][name], new["task"][name]
        now |= {table: before[table] | now[table] for table in _NAMED}
        before |= {table: now[table] | before[table] for table in _NAMED}
        changes += _changes(f"task.{name}", before, now)
    if changes:
        raise InputError(
            f"{folder} holds results with other settings ({'; '.join(changes[:3])}). "
            "Choose another --out, or pass --overwrite to move them to previous/"
        )
    return load_config(
        new | {key: old[key] + new[key] for key in GRID_KEYS} | {"task": old["task"] | new["task"]}
    )


def _changes(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for name in {**old, **new}:
            yield from _changes(f"{key}.{name}", old.get(name), new.get(name))
    elif _without_folder(old) != _without_folder(new):
        was, now = ("not set" if value is None else repr(value) for value in (old, new))
        yield f"{key} was {was}, is {now}"


def _without_folder(value: Any) -> Any:
    """A project may move. Whether its files are still the same is for their fingerprints to say."""
    return PurePath(value).name if isinstance(value, str) and os.path.isabs(value) else value


def keep_what_would_be_lost(folder: epath.Path, results: xr.Dataset, overwrite: bool) -> None:
    """Move the folder's results to previous/, unless the new ones hold every cell of theirs unchanged."""
    if not (folder / "results.nc").exists():
        return
    if (old := earlier_results(folder)) is not None and not overwrite:
        before, now = (expanded(one)[["value", "rmse"]] for one in (old, results))
        solved = expanded(old).status != ""
        all_kept = now.reindex_like(before).where(solved).equals(before.where(solved))
        if all_kept and not _edited_by_hand(folder, old, results):
            return
    log.warning("The earlier results are now in %s.", archive(folder))


def _edited_by_hand(folder: epath.Path, old: xr.Dataset, new: xr.Dataset) -> bool:
    as_written = {
        "config.toml": [results.attrs["config"].encode() for results in (old, new)],
        "results.csv": [tables.csv_bytes(tables.cells(old))],
    }
    return any(
        (folder / name).exists() and (folder / name).read_bytes() not in ours
        for name, ours in as_written.items()
    )


def finished_results(config: Config, folder: epath.Path) -> xr.Dataset | None:
    """The folder's results, if running this config there could change nothing. It does not load JAX."""
    if not (seal := read_record(folder).get("seal")):
        return None
    with locked(folder):
        return load_results(folder) if seal == seal_of(joined_config(config, folder), folder) else None


def seal_of(config: Config, folder: epath.Path) -> str | None:
    """A name for the config, the code and the folder's files. A user's code must be run to be known."""
    if is_bucket(folder) or not all(map(_built_in, config.task.values())):
        return None
    code = [
        path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.*")) if path.suffix != ".pyc"
    ]
    root, names = Path(folder), ("config.toml", "checkpoints", *RESULTS)
    paths = sorted(
        path for name in names for path in (root / name, *(root / name).rglob("*")) if path.is_file()
    )
    files = [(str(path.relative_to(root)), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    return digest(config, code, versions(), files)


def _built_in(task: Task) -> bool:
    supplied = task.target or task.behaviours or task.logs
    own_env = ":" in task.env and not task.env.startswith(("gymnax:", "brax:", "tabular:"))
    return not (supplied or own_env) and set(task.features.values()) <= {"neural", "fourier", "given"}
