"""Logs in memory, and JSON once it is parsed: dicts of columns, data frames, lists of steps or episodes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from offjax.data.readers import arrow_files
from offjax.data.readers.raw import Ragged, RawColumns
from offjax.errors import InputError


def from_object(log: Any) -> RawColumns:
    if isinstance(log, pa.Table) or (hasattr(log, "__arrow_c_stream__") and not hasattr(log, "keys")):
        return arrow_files.from_arrow(pa.table(log))
    if hasattr(log, "reset_index") and any(name and name not in log for name in log.index.names):
        log = log.reset_index([name for name in log.index.names if name and name not in log])
    if isinstance(log, list | tuple) and _holds_records(log):
        log = _pivoted(log)
    if not hasattr(log, "keys"):
        raise InputError(
            f"a log is a path, a DataFrame, a dict of arrays or a list of dicts, not a {type(log).__name__}"
        )
    if isinstance(log, np.lib.npyio.NpzFile):  # it loads an array only when asked
        return RawColumns(log.files, log.__getitem__)
    rows = {len(column) for column in map(log.__getitem__, log.keys()) if _is_sequence(column)}
    leaves = [leaf for name, column in log.items() for leaf in _leaves(str(name), column, rows)]
    columns = dict(leaves)
    return RawColumns([name for name, _ in leaves], lambda name: _column(columns[name]))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", 0) > 0


def _first(cells: Any) -> Any:
    return next(
        (cell for cell in cells if cell is not None and not (isinstance(cell, list) and not cell)), None
    )


def _holds_records(cells: Any) -> bool:
    first = _first(cells)
    return isinstance(first, Mapping) or (isinstance(first, list) and isinstance(_first(first), Mapping))


def _pivoted(records: Any) -> dict[str, list[Any]]:
    """A list of dicts as a dict of lists, and likewise a list of such lists."""
    rows = [
        _pivoted(row) if isinstance(row, list) else row if isinstance(row, Mapping) else {} for row in records
    ]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _leaves(name: str, column: Any, rows: set[int]) -> Iterator[tuple[str, Any]]:
    """The parts of dicts and tuples, whether the column is one or each of its cells is."""
    if isinstance(column, list | tuple) or getattr(column, "dtype", None) == np.dtype(object):
        first = _first(np.atleast_1d(column) if isinstance(column, np.ndarray) else column)
        if isinstance(first, Mapping | list) and _holds_records(column):
            column = _pivoted(column)
        elif isinstance(first, tuple) and not all(
            isinstance(part, int | float | np.number) for part in first
        ):
            column = _pivoted([dict(enumerate(cell or ())) for cell in column])
        elif isinstance(column, tuple) and len(column) not in rows and all(map(_is_sequence, column)):
            column = dict(enumerate(column))
    if isinstance(column, Mapping) or hasattr(column, "columns"):
        for part, values in column.items():
            yield from _leaves(f"{name}/{part}", values, rows)
    else:
        yield name, column


def _column(cells: Any) -> Any:
    if hasattr(cells, "dtype") and hasattr(cells, "iloc") and not isinstance(cells.dtype, np.dtype):
        return pa.array(cells, from_pandas=True)  # one of pandas' own types
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if not isinstance(cells, list | tuple):
        cells = np.asarray(cells)
        if cells.dtype != object or cells.ndim != 1:
            return cells
    first = _first(cells)
    if _is_sequence(first) or isinstance(first, tuple):
        return _ragged(
            [cell if _is_sequence(cell) or isinstance(cell, tuple) else _alone(cell) for cell in cells]
        )
    if all(
        isinstance(cell, int | float) or (hasattr(cell, "__float__") and hasattr(cell, "dtype"))
        for cell in cells
    ):
        numbers = np.array(list(cells))
        if numbers.dtype.kind in "biuf":
            return numbers
    return np.fromiter(cells, object)


def _alone(cell: Any) -> list[Any]:
    """A single value in a column of lists, which is no value if it is blank."""
    return [] if cell is None or cell != cell else [cell]


def _ragged(parts: list[Any]) -> Ragged:
    lengths, filled = np.array([len(part) for part in parts]), [part for part in parts if len(part)]
    if filled and all(hasattr(part, "dtype") for part in filled):
        return Ragged(np.concatenate(filled), lengths)
    return Ragged(_column([cell for part in filled for cell in part]), lengths)
