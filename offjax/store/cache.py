"""Stage outputs, each named by the stage's version and by all that it depends on."""

import dataclasses
import hashlib
import logging
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from etils import epath

from offjax.store.files import Arrays, DamagedError, digest, load_arrays, save_arrays

Output = TypeVar("Output")

log = logging.getLogger("offjax")


@dataclasses.dataclass(frozen=True)
class Stage(Generic[Output]):
    """Raise `version` with any change of code, or of a default, that changes what the stage gives."""

    name: str
    version: int
    output: type[Output]  # a NamedTuple of arrays and of such tuples, or `dict` for named arrays
    compress: bool = True

    def key(self, *inputs: Any) -> str:
        return digest(self.name, self.version, inputs)


class StageCache:
    """The stored outputs of one task and seed. A damaged one is set aside, and so counts as missing."""

    def __init__(self, folder: epath.Path, task: str, seed: int) -> None:
        self.path = folder / "checkpoints" / file_name(task) / f"seed-{seed}"

    def entry(self, stage: Stage[Output], key: str, *labels: str) -> "Entry[Output]":
        return Entry(stage, self.path / f"{file_name('-'.join([stage.name, *labels]))}-{key}.npz")


class Entry(NamedTuple, Generic[Output]):
    stage: Stage[Output]
    path: epath.Path

    def load(self) -> Output | None:
        try:
            return _rebuilt(self.stage.output, load_arrays(self.path)) if self.path.exists() else None
        except DamagedError as error:
            set_aside(self.path, error)
            return None

    def save(self, output: Output) -> None:
        save_arrays(self.path, _flattened(output), self.stage.compress)


def load_else_compute(
    entries: Mapping[int, Entry[Output]], compute: Callable[[Sequence[int]], Mapping[int, Output]]
) -> dict[int, Output]:
    """Each seed's output. `compute` gets all the seeds that lack one, so that it can batch them."""
    found = {seed: output for seed, entry in entries.items() if (output := entry.load()) is not None}
    if missing := [seed for seed in entries if seed not in found]:
        for seed, output in compute(missing).items():
            entries[seed].save(output)
            found[seed] = output
    return found


def set_aside(path: epath.Path, error: DamagedError) -> None:
    number = 1
    while (kept := path.parent / f"damaged-{number}-{path.name}").exists():
        number += 1
    path.rename(kept)
    log.warning("%s. It is now %s, and will be made again.", error, kept.name)


def file_name(name: str) -> str:
    """A user's name as one safe path component, distinct for distinct names."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _flattened(output: Any, prefix: str = "") -> Arrays:
    arrays: Arrays = {}
    for name, value in (output if isinstance(output, dict) else output._asdict()).items():
        arrays |= (
            _flattened(value, f"{prefix}{name}_") if isinstance(value, tuple) else {prefix + name: value}
        )
    return arrays


def _rebuilt(record: Any, arrays: Arrays, prefix: str = "") -> Any:
    if record is dict:
        return arrays
    return record._make(
        _rebuilt(kind, arrays, f"{prefix}{name}_") if hasattr(kind, "_fields") else arrays[prefix + name]
        for name, kind in typing.get_type_hints(record).items()
    )
