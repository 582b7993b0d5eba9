"""Logs whose rows are whole runs of steps: episodes, batches, or the copies of a vector environment."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from offjax.data.audit import Findings
from offjax.data.readers.cells import is_list, to_arrow, to_ragged
from offjax.data.readers.raw import Ragged, RawColumns
from offjax.errors import InputError

END_ROLES = ("terminated", "truncated", "done")


@dataclasses.dataclass(frozen=True)
class Runs:
    lengths: np.ndarray  # in steps
    time_major: bool  # whether the arrays are shaped (step, run)
    raw: RawColumns

    @property
    def index(self) -> np.ndarray:
        """The run of each step."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def name(self, run: int) -> str:
        names = self.raw.run_names
        return f"episode {names[run]!r}" if len(names) == len(self.lengths) else f"episode {run}"

    def place(self, row: int) -> str:
        run = int(np.searchsorted(self.lengths.cumsum(), row, "right"))
        return f"step {row - self.lengths[:run].sum()} of {self.name(run)}"

    def steps(self, name: str, column: Any, role: str) -> tuple[Any, Any]:
        """A row for each step, and for observations that have one more, the next observations too."""
        ragged = _as_ragged(column, self.time_major)
        if (count := len(column if ragged is None else ragged)) != len(self.lengths):
            raise InputError(f"column {name!r} has {count} episodes, but others have {len(self.lengths)}")
        if ragged is None:
            constant = _taken(column, self.index)
            return constant, constant
        extra = ragged.lengths - self.lengths
        expected = int(role == "obs" and (self.raw.has_final_obs or np.median(extra) > 0))
        if (odd := extra != expected).any():
            run = int(odd.argmax())
            raise InputError(
                f"{self.name(run)} has {self.lengths[run]} actions and {ragged.lengths[run]} {name}, "
                f"but needs {self.lengths[run] + expected}"
            )
        if not expected:
            return ragged.values, None
        rows = np.arange(self.lengths.sum()) + self.index
        return _taken(ragged.values, rows), _taken(ragged.values, rows + 1)


def find_runs(loaded: Mapping[str, Any], raw: RawColumns, findings: Findings) -> Runs | None:
    """`loaded` has a column for each role. Rows are runs if each holds as many rewards as actions."""
    rewards, actions = (_as_ragged(loaded[role], False) for role in ("reward", "action"))
    if rewards is None or actions is None or len(rewards) != len(actions):
        return None
    alike = rewards.lengths.max(initial=0) > 1 and np.mean(rewards.lengths == actions.lengths) > 0.5
    if not (alike or raw.run_names):
        return None
    if isinstance(loaded["reward"], np.ndarray) and _is_time_major(loaded, findings):
        return Runs(np.full(rewards.lengths[0], len(rewards)), True, raw)
    return Runs(actions.lengths, False, raw)


def _is_time_major(loaded: Mapping[str, Any], findings: Findings) -> bool:
    """Whether arrays are (step, environment), as vector environments fill them, and not (episode, step)."""
    shape = loaded["reward"].shape[:2]
    arrays = {role: a for role, a in loaded.items() if isinstance(a, np.ndarray) and a.dtype.kind in "biuf"}
    obs = arrays.get("obs", np.zeros(shape))
    if obs.shape[:2] != shape:
        return obs.shape[:2] == (shape[0] + 1, shape[1])
    arrays = {role: a[:2000, :2000].astype(np.float32) for role, a in arrays.items() if a.shape[:2] == shape}
    size = arrays.get("reward", np.zeros(shape)).shape[:2]
    obs, ended = arrays.get("obs", np.zeros(size)), np.zeros(size, bool)
    for role in arrays.keys() & END_ROLES:
        ended |= arrays[role].reshape(size) == 1

    def by_axis(before: np.ndarray, after: np.ndarray, rise: int = 0) -> list[float]:
        """How far each entry is from the one that would follow it, down the columns and along the rows."""
        gaps = (after[1:] - before[:-1], after[:, 1:] - before[:, :-1])
        return [float(np.nanmean(abs(gap - rise))) if gap.size else np.inf for gap in gaps]

    for role, leads_to, rise in (("next_obs", "obs", 0), ("step", "step", 1)):
        if role in arrays and leads_to in arrays and arrays[role].shape == arrays[leads_to].shape:
            down, along = by_axis(arrays[role], arrays[leads_to], rise)
            if down != along:
                return down < along
    if {"valid", "length"} & loaded.keys() or _ends_close_rows(ended, obs):
        return False
    if _ends_close_rows(ended.T, obs.swapaxes(0, 1)):
        return True
    down, along = by_axis(obs, obs)
    if ended.any() and min(down, along) < 0.7 * max(down, along):
        return down < along
    time_major = bool(ended.any() and shape[0] > shape[1])
    if ended.any() or 0 < down < 0.5 * along:
        reading = "(step, environment)" if time_major else "(episode, step)"
        findings.guess(f"arrays of shape {shape} were read as {reading}", "Add an array `step`", "columns")
    return time_major


def _ends_close_rows(ended: np.ndarray, obs: np.ndarray) -> bool:
    """Whether there are ends within rows, and nothing but padding follows them there."""
    obs = np.nan_to_num(obs.reshape(*ended.shape, -1))
    padding = ended[:, 1:] | ~obs[:, 1:].any(2) | (obs[:, 1:] == obs[:, :-1]).all(2)
    return bool(ended[~ended[:, 0]].any() and padding[ended.cumsum(1)[:, :-1] > 0].all())


def _as_ragged(column: Any, time_major: bool) -> Ragged | None:
    if isinstance(column, Ragged):
        return column
    if isinstance(column, np.ndarray) and column.ndim != 1:
        if not column.ndim:
            return None
        column = column.swapaxes(0, 1) if time_major else column
        return Ragged(column.reshape(-1, *column.shape[2:]), np.full(len(column), column.shape[1]))
    if isinstance(column, np.ndarray) or not is_list(column):
        return None
    return to_ragged(to_arrow(column))


def _taken(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, Ragged):
        starts, lengths = values.lengths.cumsum() - values.lengths, values.lengths[rows]
        inner = np.arange(lengths.sum()) + (starts[rows] - lengths.cumsum() + lengths).repeat(lengths)
        return Ragged(_taken(values.values, inner), lengths)
    return values[rows] if isinstance(values, np.ndarray) else values.take(rows)
