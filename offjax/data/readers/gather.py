"""From a file's raw columns to a table: those with a role are loaded, and those that share one are joined."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from offjax.data.coding import Coding, Field, relabelled
from offjax.data.readers.cells import Cells, to_cells, to_ids
from offjax.data.readers.columns import (
    ALIASES,
    LOOSE,
    VECTORS,
    ColumnMap,
    assign_roles,
    key,
    named,
    unwrapped,
    words,
)
from offjax.data.readers.dates import to_times
from offjax.data.readers.raw import CellError, RawColumns
from offjax.data.readers.runs import END_ROLES, Runs, find_runs
from offjax.data.readers.table import IDS, TARGET, Clock, Table
from offjax.errors import InputError

PROPENSITIES = ("propensity", "log_propensity")


def gather(raw: RawColumns, columns: ColumnMap, bandit: bool, targets: Sequence[str]) -> Table:
    """Bad cells are recorded as problems and read as zeros, so that later checks can add theirs."""
    if "reward" not in columns:
        raw = _unwrapped(raw)
    names = list(raw.names)
    scored = {TARGET + wanted: named(names, wanted) for wanted in targets}
    # `action_prob_0` is the target's if the user says so, and then no propensity.
    reserved = {name for used in scored.values() for name in used}
    sources, problems = assign_roles([name for name in names if name not in reserved], columns, bandit)
    if problems and reserved:
        sources, problems = assign_roles(names, columns, bandit)
    table = Table(names, sources | scored, set(columns), list(problems))
    loader = _Loader(table, raw)
    complete = [loader.add(role) for role in sorted(table.sources, key=lambda role: role != "reward")]
    if problems or not all(complete):
        table.refuse_if_faulty()
    if not len(table):
        raise InputError("the log has no rows")
    pa.default_memory_pool().release_unused()  # or Arrow keeps the memory of the columns that were joined
    loader.mark_runs()
    if table.has("next_obs"):
        _match_next_obs(table)
    return table


def _unwrapped(raw: RawColumns) -> RawColumns:
    paths = unwrapped(raw.names)
    short = {path: name for name, path in paths.items()}
    names = [short[path] for path in raw.names if path in short]
    return dataclasses.replace(raw, names=names, load=lambda name: raw.load(paths[name]))


class _Loader:
    """Turns each role's columns into a row of numbers for each step."""

    def __init__(self, table: Table, raw: RawColumns) -> None:
        self.table, self.raw = table, raw
        self.peeked: dict[str, Any] = {}
        self.once_per_run: set[str] = set()  # the roles with one value for a whole run
        self.runs = self._find_runs()
        files, sizes = list(raw.file_rows), np.array(list(raw.file_rows.values()))
        if self.runs:
            table.place = self.runs.place
        elif files:
            file = table.arrays["file"] = np.arange(len(files)).repeat(sizes)
            table.place = lambda row: f"row {row - sizes[: file[row]].sum()} of {files[file[row]]}"
        elif (line := raw.first_line) is not None:
            table.place = lambda row: f"row {row} (line {row + line})"

    def add(self, role: str) -> bool:
        """False if the role is needed, and one of its columns has the wrong shape."""
        table, names = self.table, self.table.sources[role]
        may_be_unrelated, faults = role in LOOSE and role not in table.given, []
        parts, following = [], []
        for name in names:
            try:
                column, after = self._per_step(name, role)
                if role == "step":
                    table.clocks += self._clocks(name, column)
                    continue
                parts.append(self._cells(name, column, role))
                if role == "obs" and after is not None:
                    following.append(parts[-1] if after is column else self._cells(name, after, role))
            except InputError as error:
                faults.append(str(error))
        if faults or role == "step":
            table.ignore(role)
            table.problems += [] if may_be_unrelated else faults
            return may_be_unrelated or not faults
        self._store(role, names, parts)
        has_final_obs = len(following) == len(parts) and any(
            a is not b for a, b in zip(parts, following, strict=True)
        )
        if has_final_obs and "next_obs" not in table.sources:
            self._store("next_obs", names, following)
        return True

    def mark_runs(self) -> None:
        """Nothing carries on from one run to the next, unless ids say so."""
        table, runs = self.table, self.runs
        if runs is None:
            table.ignore("length")
            return
        if not table.has("env") and (runs.time_major or not table.has("episode")):
            table.arrays["episode" if self.raw.has_final_obs else "env"] = runs.index[:, None]
        if table.has("length") and not table.has("valid"):
            step = np.arange(len(table)) - (runs.lengths.cumsum() - runs.lengths)[runs.index]
            table.arrays["valid"] = step < table.arrays["length"]
            table.sources["valid"] = table.sources["length"]
        table.ignore("length")
        # A flag that a run has once belongs to its last real step.
        for role in filter(table.has, self.once_per_run & set(END_ROLES)):
            is_real = ~table.blank("action") & (table.arrays["valid"] != 0 if table.has("valid") else True)
            real, last = np.flatnonzero(is_real), np.zeros(len(table), bool)
            last[real[np.diff(runs.index[real], append=-1) != 0]] = True
            table.arrays[role] = (table.arrays[role] == 1) & last

    def _load(self, name: str) -> Any:
        if name in self.peeked:
            return self.peeked.pop(name)
        try:
            column = self.raw.load(name)
        except InputError:
            raise
        except (ValueError, TypeError, CellError) as error:
            raise InputError(f"column {name!r} is not an array of numbers: {error}") from error
        if isinstance(column, np.ndarray) and not column.ndim:
            raise InputError(f"column {name!r} is a single value, not one per row")
        return column

    def _peek(self, roles: Sequence[str]) -> dict[str, Any]:
        """The first column of each role. A fault is reported later, when the role is added."""
        firsts = {role: self.table.sources[role][0] for role in roles if role in self.table.sources}
        for name in firsts.values():
            with contextlib.suppress(InputError):
                self.peeked[name] = self._load(name)
        return {role: self.peeked[name] for role, name in firsts.items() if name in self.peeked}

    def _find_runs(self) -> Runs | None:
        if len(loaded := self._peek(("reward", "action"))) < 2:
            return None
        if getattr(loaded["reward"], "ndim", 1) > 1:  # the other roles show which axis is time
            loaded = self._peek(list(self.table.sources))
        return find_runs(loaded, self.raw, self.table.findings)

    def _per_step(self, name: str, role: str) -> tuple[Any, Any]:
        column = self._load(name)
        if self.runs:
            column, after = self.runs.steps(name, column, role)
            self.once_per_run |= {role} if after is column else set()
            return column, after
        if self.table.has("reward") and len(column) != (rows := len(self.table)):
            raise InputError(
                f"column {name!r} has {len(column)} rows but {self.table.sources['reward'][0]!r} has {rows}: "
                f"one of them lacks row {min(len(column), rows)} (counting from 0)"
            )
        return column, None

    def _clocks(self, name: str, column: Any) -> list[Clock]:
        is_named = "step" in self.table.given or key(name) in map(key, ALIASES["step"])
        if (times := to_times(column)) or not is_named:
            return [Clock(name, values, True, is_named) for values in times]
        return [Clock(name, self._cells(name, column, "step").values.ravel(), False)]

    def _cells(self, name: str, column: Any, role: str) -> Cells:
        try:
            found = to_cells(
                to_ids(column) if role in IDS else column, self.raw.decimal_mark, _is_vector(role)
            )
        except CellError as error:
            where = "" if error.row is None else f" in {self.table.place(error.row)}"
            problem = f"column {name!r}{where}{'' if error.fault.startswith(':') else ' '}{error.fault}"
            if role in LOOSE:
                raise InputError(problem) from error
            self.table.problems.append(problem)
            return to_cells(np.ones(len(column)) if role == "propensity" else np.zeros(len(column)))
        if found.respelled:
            pairs = ", ".join(f"{odd!r} as {usual!r}" for odd, usual in found.respelled[:5])
            self.table.findings.notes.append(f"in {name!r}, read {pairs}")
        if not (_is_vector(role) or role in PROPENSITIES) and found.values.size != len(found.values):
            raise InputError(f"{name} must hold one {role} per row, but has shape {found.values.shape}")
        return found

    def _store(self, role: str, names: list[str], parts: list[Cells]) -> None:
        rows = [part.values.reshape(len(part.values), part.values[:1].size) for part in parts]
        joined = rows[0] if len(rows) == 1 else np.concatenate(rows, 1)
        if _is_vector(role):
            self.table.codings[role] = _coding(names, parts, role in self.table.given)
        elif role not in IDS + PROPENSITIES:
            if len(names) > 1:
                self.table.problems.append(f"only one column can hold the {role}, not {', '.join(names)}")
            joined = joined[:, :1].ravel()
        self.table.arrays[role] = joined


def _is_vector(role: str) -> bool:
    return role in VECTORS or role.startswith(TARGET)


def _is_alias(name: str) -> bool:
    return any(key(name) == key(alias) for role in VECTORS for alias in ALIASES[role])


def _coding(names: list[str], parts: list[Cells], given: bool) -> Coding:
    # The parts of a dict go by their own keys.
    own = [name.partition("/")[2] or name if _is_alias(name.partition("/")[0]) else name for name in names]
    fields = tuple(
        Field(name, part.values.shape[1:], part.dtype, part.labels)
        for name, part in zip(own, parts, strict=True)
    )
    is_whole = len(fields) == 1 and (fields[0].shape or words(names[0])[-1:] != ["0"])
    stems = {tuple(words(name)[:-1]) if name.rstrip("] ")[-1:].isdigit() else None for name in names}
    is_numbered = len(stems) == 1 and None not in stems
    return Coding(
        fields,
        fields[0].shape if is_whole else (sum(field.size for field in fields),),
        by_position=given or is_numbered or all(map(_is_alias, names)),
    )


def _match_next_obs(table: Table) -> None:
    """Give each category one code in the observation and in the next one."""
    now, then = table.codings["obs"], table.codings.pop("next_obs")
    blank = table.blank("next_obs").all()
    if blank:
        table.arrays["next_obs"] = np.full((len(table), now.size), np.nan)
    elif now.size != then.size:
        table.refuse_if_faulty()
        raise InputError(f"obs has shape {now.shape}, but next_obs {then.shape}; pass --column next_obs=NAME")
    elif now.has_text or then.has_text:
        table.refuse_if_faulty()
        raws = [table.arrays["obs"], table.arrays["next_obs"]]
        table.codings["obs"], (table.arrays["obs"], table.arrays["next_obs"]) = relabelled([now, then], raws)
