"""A log's columns, by role, before its rows are made into episodes."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from offjax.data.readers.columns import VECTORS, ColumnMap, assign_roles
from offjax.errors import InputError

FLAGS = ("terminated", "truncated", "done", "last")


@dataclasses.dataclass(frozen=True)
class Table:
    """One array per role, all of one length, with NaN for blanks."""

    arrays: dict[str, np.ndarray]
    sources: dict[str, list[str]]  # the file's names for each role
    first_line: int | None = None  # of row 0, in a text file

    def blank(self, role: str) -> np.ndarray:
        """The rows in which this role has no value at all."""
        values = self.arrays[role]
        if values.dtype.kind != "f":
            return np.zeros(len(values), bool)
        return np.isnan(values).reshape(len(values), -1).all(1)

    def require(self, role: str, rows: np.ndarray) -> None:
        """Refuse a blank, NaN or infinity in the rows of a mask, and a flag that is neither 0 nor 1."""
        values = self.arrays[role].reshape(len(rows), -1)
        bad = ((values != 0) & (values != 1) if role in FLAGS else ~np.isfinite(values)) & rows[:, None]
        if bad.any():
            row, part = np.unravel_index(bad.argmax(), bad.shape)
            names, value = self.sources[role], values[row, part]
            name = names[part] if len(names) == values.shape[1] else ", ".join(names)
            fault = "is blank or NaN" if np.isnan(value) else f"is {value}"
            need = "true or false" if role in FLAGS else "an id" if role == "episode" else "a finite number"
            raise InputError(f"{place(name, int(row), self.first_line)} {fault}, but must be {need}")


def place(column: str, row: int, first_line: int | None = None) -> str:
    where = "counting from 0" if first_line is None else f"line {row + first_line}"
    return f"column {column!r} in row {row} ({where})"


def gather(
    names: Iterable[str], load: Callable[[str], Any], columns: ColumnMap, first_line: int | None = None
) -> Table:
    """Load only the columns that have a role, and join those that share one."""
    sources = assign_roles(names, columns)
    loaded = {name: _array(name, load, role) for role, used in sources.items() for name in used}
    reference = sources["reward"][0]
    rows = len(loaded[reference])
    for name, values in loaded.items():
        if len(values) != rows:
            raise InputError(
                f"column {name!r} has {len(values)} rows but {reference!r} has {rows}: "
                f"one of them lacks row {min(len(values), rows)} (counting from 0)"
            )
    if not rows:
        raise InputError("the log has no rows")
    arrays = {role: _join(role, used, [loaded[name] for name in used]) for role, used in sources.items()}
    return Table(arrays, sources, first_line)


def _array(name: str, load: Callable[[str], Any], role: str) -> np.ndarray:
    try:
        values = np.asarray(load(name))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"column {name!r} is not an array of numbers: {error}") from error
    if not values.ndim:
        raise InputError(f"column {name!r} is a single value, not one per row")
    if values.dtype.kind in "biuf":
        return values
    # Lists, text and None take the same way as they do from a file.
    from offjax.data.readers.cells import from_objects

    return from_objects(name, values, labels=role == "episode")


def _join(role: str, names: list[str], parts: list[np.ndarray]) -> np.ndarray:
    numbered = role in VECTORS and names[0].rstrip("] ").endswith("0")
    if len(parts) > 1 or (numbered and parts[0].ndim == 1):
        parts = [np.concatenate([part.reshape(len(part), -1) for part in parts], 1)]
    if role in VECTORS:
        return parts[0]
    if parts[0].size != len(parts[0]):
        raise InputError(f"{', '.join(names)} must hold one {role} per row, but has shape {parts[0].shape}")
    return parts[0].ravel()
