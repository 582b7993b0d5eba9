"""What every reader hands on: named columns, loaded when asked for, whose cells are not yet understood."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Sequences of different lengths, laid end to end."""

    values: Any  # a NumPy or Arrow array
    lengths: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[np.ndarray]) -> "Ragged":
        return cls(np.concatenate(parts), np.array([len(part) for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)


@dataclasses.dataclass(frozen=True)
class RawColumns:
    """A row is one step, or a whole run of steps. A nested column's name is its path, joined by slashes."""

    names: Sequence[str]
    load: Callable[[str], Any]  # gives a NumPy array, an Arrow array or a Ragged
    first_line: int | None = None  # of row 0, in a text file
    decimal_mark: str | None = "."
    run_names: Sequence[str] = ()  # of the episodes, if each row is one
    has_final_obs: bool = False  # whether each episode must have one more observation than actions
    file_rows: dict[str, int] = dataclasses.field(
        default_factory=dict
    )  # of joined files, once one column is loaded


class CellError(Exception):
    """`fault` completes a sentence that begins with the column, and its row if there is one."""

    def __init__(self, fault: str, row: int | None = None) -> None:
        self.fault, self.row = fault, row


def in_number_order(names: Iterable[Any]) -> list[Any]:
    """So that episode_2 comes before episode_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)))
