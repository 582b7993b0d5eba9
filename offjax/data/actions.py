"""Between the actions that a user's policy knows, which may be text, and the numbers in a log."""

import dataclasses
from typing import Any

import numpy as np

from offjax.data.coding import Coding, Field, as_type
from offjax.errors import InputError


class ActionCoding:
    """A text action's id is its place among the logged ones, sorted. Others get later ids as they appear."""

    def __init__(self, logged: Coding) -> None:
        self.logged = logged
        self._known = logged

    def from_raw(self, raw: np.ndarray) -> np.ndarray:
        """Logged actions in the file's type: (n,) for one plain column, and else (n, k)."""
        return as_type(raw if self.logged.shape else raw[:, 0], self.logged.dtype)

    def shown(self, action: np.ndarray) -> Any:
        fields = self._known.fields
        if not self._known.has_text:
            return action
        raw = np.asarray(action).reshape(len(action), -1)
        return fields[0].shown(raw) if len(fields) == 1 else self._known.shown(raw)

    def coded(self, returned: Any) -> np.ndarray:
        fields, names = self.logged.fields, [field.name for field in self.logged.fields]
        is_table = hasattr(returned, "keys") and not hasattr(returned, "dtype")
        if is_table and all(name in returned for name in names):
            columns = [np.asarray(returned[name]) for name in names]
        elif is_table and self.logged.has_text and len(fields) == 1:
            return self._probabilities(returned)
        else:
            cells = np.asarray(returned)
            if not self.logged.has_text:
                return _numbers(cells)
            if cells.dtype.kind in "biuf" and cells.ndim == 2 and cells.shape[1] > 1 == len(fields):
                return cells  # probabilities, in the order of the ids
            columns = [
                part.squeeze(1) if field.size == 1 else part
                for field, part in self.logged.parts(np.asarray(returned, object))
            ]
        raw = np.hstack([self._raw(index, column) for index, column in enumerate(columns)])
        raw = (
            raw.astype(int)
            if all(field.dtype.kind != "f" for field in fields) and (raw % 1 == 0).all()
            else raw
        )
        return raw if self.logged.shape else raw[:, 0]

    def _raw(self, index: int, cells: np.ndarray) -> np.ndarray:
        if self.logged.fields[index].labels is not None:
            self._learn(index, set(cells.tolist()))
        return self._known.fields[index].read(cells)

    def _probabilities(self, by_action: Any) -> np.ndarray:
        field = self._learn(0, set(by_action.keys()))
        given = {label: np.asarray(by_action[label], float) for label in by_action}
        zero = np.zeros_like(next(iter(given.values())))
        return np.stack([given.get(label, zero) for label in field.labels or ()], 1)

    def _learn(self, index: int, labels: set[Any]) -> Field:
        fields = list(self._known.fields)
        known = fields[index].labels or ()
        for label in labels:
            if not isinstance(label, str):
                raise InputError(
                    f"the log's actions are text, such as {known[0]!r}, but the policy gave {label!r}"
                )
        fields[index] = dataclasses.replace(fields[index], labels=(*known, *sorted(labels - set(known))))
        self._known = dataclasses.replace(self._known, fields=tuple(fields))
        return fields[index]


def _numbers(cells: np.ndarray) -> np.ndarray:
    """pandas holds numbers as objects at times."""
    return np.array(cells.tolist()) if cells.dtype == object and cells.ndim else cells
