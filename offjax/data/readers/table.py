"""A log's columns, by role, before its rows are made into episodes."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offjax.data.audit import Findings
from offjax.data.coding import Coding
from offjax.data.readers.columns import key
from offjax.errors import InputError

FLAGS = ("terminated", "truncated", "done", "first", "last")
IDS = ("episode", "env", "agent")
TARGET = "column:"  # begins the role of a target's columns


class Clock(NamedTuple):
    """A column that may give the order of the steps."""

    name: str
    values: np.ndarray
    is_time: bool
    is_named: bool = True  # as a step or a time is, and not as in `charttime` or `created_at`


@dataclasses.dataclass
class Table:
    """One array per role, all of one length, with NaN for blanks. A role with a coding has raw rows."""

    names: list[str]  # of all the file's columns
    sources: dict[str, list[str]]  # those of each role
    given: set[str]  # the roles that the user named
    problems: list[str]
    findings: Findings = dataclasses.field(default_factory=Findings)
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    codings: dict[str, Coding] = dataclasses.field(default_factory=dict)
    clocks: list[Clock] = dataclasses.field(default_factory=list)
    place: Callable[[int], str] = "row {} (counting from 0)".format

    def __len__(self) -> int:
        return len(self.arrays["reward"])

    @property
    def unused(self) -> tuple[str, ...]:
        used = {name for names in self.sources.values() for name in names}
        return tuple(name for name in self.names if name and name not in used)

    def has(self, *roles: str) -> bool:
        """Whether it has any of these roles."""
        return any(role in self.arrays for role in roles)

    def is_named(self, role: str, alias: str) -> bool:
        return [key(name) for name in self.sources.get(role, ())] == [key(alias)]

    def ignore(self, role: str) -> None:
        self.arrays.pop(role, None)
        self.sources.pop(role, None)

    def blank(self, role: str) -> np.ndarray:
        """The rows in which this role has no value at all."""
        values = self.arrays[role].reshape(len(self), -1)
        blank = np.isnan(values[:, 0]) if values.dtype.kind == "f" else np.zeros(len(self), bool)
        blank[blank] = np.isnan(values[blank]).all(1)
        return blank

    def forbid(self, role: str, bad: np.ndarray, rows: np.ndarray, need: str) -> None:
        """Record a problem if any of these rows has a value that is marked bad."""
        bad = bad.reshape(len(self), -1)
        if not bad.any() or not len(rows := rows[bad[rows].any(axis=1)]):
            return
        row, part = int(rows.min()), int(bad[rows.min()].argmax())
        names, value = self.sources[role], self.arrays[role].reshape(bad.shape)[row, part]
        name = names[part] if len(names) == bad.shape[1] else ", ".join(names)
        fault = "is blank or NaN" if np.isnan(value) else f"is {value:g}"
        more = f" ({len(rows) - 1:,} more rows have such a fault)" if len(rows) > 1 else ""
        self.problems.append(f"column {name!r} in {self.place(row)} {fault}, but must be {need}{more}")

    def refuse_if_faulty(self) -> None:
        if len(self.problems) > 1:
            raise InputError("\n  - ".join([f"the log has {len(self.problems)} problems:", *self.problems]))
        if self.problems:
            raise InputError(self.problems[0])
