"""CSV, JSON Lines and Parquet: files with one row per step."""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offjax.data.readers.cells import decimal_mark, to_numbers
from offjax.data.readers.columns import ColumnMap, assign_roles
from offjax.data.readers.table import Table, gather
from offjax.errors import InputError

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 50
LONGEST_LINE = 1 << 24


def read_csv(path: Path, columns: ColumnMap) -> Table:
    import pyarrow.csv

    skipped, delimiter, names = _find_header(path, columns)
    roles = assign_roles(names, columns)
    used = [name for role in roles.values() for name in role]
    rows = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(
            column_names=names, skip_rows=skipped + 1, use_threads=False, block_size=LONGEST_LINE
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: "error" if _has_content(row.text) else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=list(dict.fromkeys(used)), column_types=dict.fromkeys(used, pa.large_string())
        ),
    )
    mark = decimal_mark(rows[name] for name in used if name not in roles.get("episode", ()))
    # Semicolons separate the cells where commas mark the decimals.
    if mark is None and delimiter == ";":
        mark = "," if any(pc.any(pc.match_substring(rows[name], ",")).as_py() for name in used) else None
    return from_arrow(rows, columns, skipped + 2, mark)


def read_json_lines(paths: Sequence[Path], columns: ColumnMap) -> Table:
    import pyarrow.json

    options = pyarrow.json.ReadOptions(block_size=LONGEST_LINE, use_threads=False)
    try:
        shards = [pyarrow.json.read_json(path, options) for path in paths]
    except pa.ArrowInvalid:
        # Python writes NaN, and values whose type changes. Its own parser is slower, but reads them.
        records = [record for path in paths for record in _records(path)]
        names = dict.fromkeys(name for record in records for name in record)
        return gather(names, lambda name: np.fromiter((r.get(name) for r in records), object), columns)
    return from_arrow(_concatenate(shards), columns)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with _open_text(path) as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line) if line.strip() else {}
            except json.JSONDecodeError as error:
                record = error
            if not isinstance(record, dict):
                raise InputError(f"line {number} of {path} is not one JSON object, as each line must be")
            if record:
                yield dict(_flattened(record))


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        yield from (
            _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
        )


def _open_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", errors="replace")


def read_parquet(paths: Sequence[Path], columns: ColumnMap) -> Table:
    import pyarrow.parquet

    return from_arrow(_concatenate([pyarrow.parquet.ParquetFile(path).read() for path in paths]), columns)


def from_arrow(
    rows: pa.Table, columns: ColumnMap, first_line: int | None = None, mark: str | None = "."
) -> Table:
    while any(pa.types.is_struct(field.type) for field in rows.schema):
        rows = rows.flatten()
    roles = assign_roles(rows.column_names, columns)
    labels = roles.get("episode", ())
    return gather(
        rows.column_names,
        lambda name: to_numbers(name, rows[name].combine_chunks(), first_line, mark, name in labels),
        columns,
        first_line,
    )


def _concatenate(shards: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(shards, promote_options="permissive")


def _has_content(line: str) -> bool:
    return bool(line.strip(DELIMITERS + ' \r\n\x1a"')) and not line.startswith("#")


def _find_header(path: Path, columns: ColumnMap) -> tuple[int, str, list[str]]:
    """The first line that names a log's columns under some delimiter: titles may stand above it."""
    with _open_text(path) as file:
        lines = [file.readline(csv.field_size_limit()) for _ in range(HEADER_SEARCH_LINES)]
    if "\0" in lines[0]:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    failures = []
    for (number, line), delimiter in itertools.product(enumerate(lines), DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        names = [cell.strip() for cell in cells]
        try:
            if len(names) > 1 and assign_roles(names, columns):
                return number, delimiter, names
        except InputError as error:
            failures.append((-sum(map(bool, names)), number, str(error)))
    raise InputError(min(failures)[2] if failures else f"{path} has no header line that names its columns")
