"""A config from a preset, a TOML file or a dict, with each mistake named in one line."""

import copy
import functools
import importlib.resources
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic
import tomli_w
from etils import epath

from offjax.agents.schedule import Schedule
from offjax.errors import InputError, nearest, unknown
from offjax.features.settings import FourierSettings
from offjax.study.config import Config, LogSource, Task, TruthSettings

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

_PRESETS = importlib.resources.files("offjax") / "configs"
_TABLES: dict[str, type[pydantic.BaseModel]] = {
    "train": Schedule,
    "fourier": FourierSettings,
    "truth": TruthSettings,
    "logs": LogSource,
}


def preset_names() -> list[str]:
    return sorted(
        path.name.removesuffix(".toml") for path in _PRESETS.iterdir() if path.name.endswith(".toml")
    )


def load_config(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` maps dotted keys to values, as `--set` does. Paths in a file are relative to that file."""
    if isinstance(config, Config):
        config = config.model_dump(exclude_none=True)
    given, base = (copy.deepcopy(dict(config)), Path.cwd()) if isinstance(config, Mapping) else _read(config)
    for key, value in (overrides or {}).items():
        _override(given, key, value)
    try:
        parsed = Config.model_validate(given)
    except pydantic.ValidationError as error:
        # A misspelt key also shows up as a missing one.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(_explain(first, given)) from None
    tasks = {name: _anchored(task, base) for name, task in parsed.task.items()}
    return parsed.model_copy(update={"task": tasks})


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. A value is TOML, or else words or numbers, which may be separated by commas."""

    def parse(text: str) -> Any:
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            if "," not in text and not text.startswith("["):
                return text
            return [parse(part.strip()) for part in text.strip("[]").split(",") if part.strip()]

    if malformed := [setting for setting in settings if "=" not in setting]:
        raise InputError(f"--set takes key=value, but got {malformed[0]!r}")
    return {key.strip(): parse(text.strip()) for key, _, text in (s.partition("=") for s in settings)}


def to_toml(config: Config) -> str:
    return tomli_w.dumps(config.model_dump(exclude_none=True))


def _read(source: str | os.PathLike[str]) -> tuple[dict[str, Any], Path]:
    name, path = os.fspath(source), epath.Path(source)
    if name in preset_names():
        return tomllib.loads((_PRESETS / f"{name}.toml").read_text()), Path.cwd()
    if not path.exists() or path.is_dir():
        closest = nearest(path.stem, preset_names())
        raise InputError(f"{name!r} is neither a config file nor a preset; the nearest preset is {closest!r}")
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig")), Path(name).resolve().parent
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{name} is not valid TOML in UTF-8: {error}") from None


def _override(given: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. It wins over the tasks' own tables, and setting `tasks` drops the others' tables."""
    *parents, last = key.split(".")
    tables = given["task"] if isinstance(given.get("task"), dict) else {}
    if key == "tasks":
        names = value if isinstance(value, list | tuple) else [value]
        given["task"] = {name: table for name, table in tables.items() if name in names}
    shadowing = tables.values() if key.split(".")[0] in Task.model_fields else []
    for table in (given, *shadowing):
        for parent in parents:
            table = table.setdefault(parent, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict):
            raise InputError(f"cannot set {key}: {'.'.join(parents) or 'task'} is not a table")
        table[last] = value


def _explain(problem: Any, given: Mapping[str, Any]) -> str:
    place = list(problem["loc"])
    within_task = place[:1] == ["task"] and len(place) > 2
    inner = place[2:] if within_task else place
    if within_task and inner[0] not in dict(given.get("task", {}).get(place[1], {})):
        place = inner
    key = ".".join(part for part in place if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        if len(inner) > 1:
            choices = list(_TABLES[inner[0]].model_fields)
        else:
            nested = [
                f"{table}.{field}" for table in ("train", "truth") for field in _TABLES[table].model_fields
            ]
            choices = [*Task.model_fields, *(() if within_task else Config.model_fields), *nested]
        if inner[-1] in Config.model_fields.keys() | Task.model_fields.keys():
            return f"unknown key {key!r}; {inner[-1]} belongs at the top of the file, above any [table]"
        return f"unknown key {key!r}; did you mean {nearest(inner[-1], choices)!r}?"
    if problem["type"] == "literal_error":
        choices = re.findall("'(.*?)'", problem["ctx"]["expected"])
        return str(unknown(key, str(problem["input"]), choices))
    if problem["type"] == "value_error":
        return f"{key}: " * bool(key) + str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return f"the config has no {key!r}"
    if problem["type"] == "too_short":
        return f"{key} must not be empty"
    demand = problem["msg"].replace("Input should", "must").replace("valid tuple", "list")
    return f"{key} {demand}, but is {problem['input']!r}"


def _anchored(task: Task, base: Path) -> Task:
    """The task with its files named absolutely, so that the stored config works from anywhere."""

    def path(name: str) -> str:
        return name if "://" in name else str(base / Path(name).expanduser())

    def spec(name: str) -> str:
        place = name.split(":")[0]
        return path(name) if place.endswith(".py") or (base / place / "config.toml").exists() else name

    def each(change: Any, named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: change(value) for name, value in named.items()}

    logs = each(lambda log: log.model_copy(update={"path": path(log.path)}), task.logs)
    specs = functools.partial(each, spec)
    changes = {"features": specs(task.features), "behaviours": specs(task.behaviours), "logs": logs}
    env = spec(task.env) if ".py:" in task.env else task.env
    return task.model_copy(update=changes | {"env": env, "target": task.target and spec(task.target)})
