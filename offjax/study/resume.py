"""How a config meets what is already in its run folder."""

from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from offjax.errors import InputError
from offjax.store.folder import check_format
from offjax.study.config import GRID_KEYS, Config
from offjax.study.loading import load_config

_HARMLESS = ("checkpoint_seconds", "task")


def has_results(folder: epath.Path) -> bool:
    return (folder / "results.nc").exists()


def check_folder(folder: epath.Path) -> None:
    """Refuse to write over files that no sweep made."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    check_format(folder)
    if not (folder / "run.json").exists():
        for name in ("config.toml", "results.nc", "results.csv", "report.html", "figures", "tables"):
            if (folder / name).exists():
                raise InputError(f"{folder} is not a run folder but holds {name}; choose another --out")


def joined_config(config: Config, folder: epath.Path) -> Config:
    """The config with the folder's finished grid added to its own. Other differences are refused."""
    if not has_results(folder):
        return config
    new, old = (
        config.model_dump(exclude_none=True),
        load_config(folder / "config.toml").model_dump(exclude_none=True),
    )
    changes = [
        change
        for key in new
        if key not in (*GRID_KEYS, *_HARMLESS)
        for change in _changes(key, old[key], new[key])
    ]
    for name in config.tasks:
        changes += _changes(f"task.{name}", old["task"].get(name, new["task"][name]), new["task"][name])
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
    elif old != new:
        was, now = ("not set" if value is None else repr(value) for value in (old, new))
        yield f"{key} was {was}, is {now}"
