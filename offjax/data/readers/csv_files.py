"""CSV, as programs and spreadsheets save it."""

import csv
import io
import itertools
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from offjax.data.readers.columns import ColumnMap, assign_roles
from offjax.data.readers.raw import RawColumns
from offjax.data.readers.text import NUMBER, SAMPLE_ROWS, decimal_mark
from offjax.errors import InputError

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_LINE = 1 << 24


class Header(NamedTuple):
    lines: int  # before the first row
    delimiter: str
    names: list[str]


def read_csv(path: Path, columns: ColumnMap, bandit: bool) -> RawColumns:
    header = _find_header(path, columns, bandit)
    roles, _ = assign_roles(header.names, columns, bandit)
    text = {name: pa.large_string() for used in roles.values() for name in used}
    with _reader(path, header, text) as reader:
        sample = pa.Table.from_batches(itertools.islice(reader, 1), reader.schema)[:SAMPLE_ROWS]
    numeric = [name for role in roles.keys() - {"episode", "step"} for name in roles[role]]
    mark = decimal_mark(sample[name] for name in numeric)
    # Numbers take a third of the memory of their text, so what looks plain is parsed as it is read.
    plain = mark == "." or (mark is None and header.delimiter != ";")
    kinds = {name: kind for name in text if plain and (kind := _plain_type(sample[name]))}
    fractions = {name: kind for name, kind in kinds.items() if kind == pa.float64()}
    loaded = (
        _read(path, header, text | kinds)
        or _read(path, header, text | fractions)
        or _read(path, header, text, strict=True)
    )
    # Semicolons separate the cells where commas mark the decimals.
    if (
        mark is None
        and not plain
        and any(pc.any(pc.match_substring(loaded[n], ",")).as_py() for n in numeric)
    ):
        mark = ","

    def load(name: str) -> pa.ChunkedArray:
        if name not in loaded:
            return _read(path, header, {name: pa.large_string()}, strict=True)[name]
        return loaded.pop(name)

    return RawColumns(header.names, load, header.lines + 1, mark)


def open_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", errors="replace")


def _plain_type(sample: pa.ChunkedArray) -> pa.DataType | None:
    for kind, pattern in (
        (pa.int64(), r"^-?\d{0,18}$"),
        (pa.float64(), r"^$|^-?\d{0,15}(\.\d*)?([eE][+-]?\d+)?$"),
    ):
        if pc.all(pc.match_substring_regex(sample, pattern)).as_py():
            return kind
    return None


def _read(
    path: Path, header: Header, kinds: dict[str, pa.DataType], strict: bool = False
) -> dict[str, pa.ChunkedArray]:
    """Nothing, unless `strict`, if a cell is not of its column's kind."""
    try:
        with _reader(path, header, kinds) as reader:
            table = reader.read_all()
    except pa.ArrowInvalid:
        if strict:
            raise
        return {}
    return dict(zip(table.column_names, table.columns, strict=True))


def _reader(path: Path, header: Header, kinds: dict[str, pa.DataType]) -> pa.RecordBatchReader:
    return pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            column_names=header.names, skip_rows=header.lines, use_threads=False, block_size=MAX_LINE // 4
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: "error" if _has_content(row.text) else "skip",
        ),
        pyarrow.csv.ConvertOptions(include_columns=list(kinds), column_types=kinds, null_values=[""]),
    )


def _has_content(line: str) -> bool:
    return bool(line.strip(DELIMITERS + ' \r\n\x1a"')) and not line.startswith("#")


def _find_header(path: Path, columns: ColumnMap, bandit: bool) -> Header:
    """The first line that best names a log's columns under some delimiter: titles may stand above it."""
    with open_text(path) as file:
        lines = [file.readline(csv.field_size_limit()) for _ in range(MAX_TITLE_LINES)]
    if "\0" in lines[0]:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    headers = [
        Header(number + 1, delimiter, [cell.strip() for cell in cells])
        for (number, line), delimiter in itertools.product(enumerate(lines), DELIMITERS)
        if len(cells := next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])) > 1
    ]
    if not headers:
        raise InputError(f"{path} has no header line that names its columns")
    widest = max(headers, key=lambda header: sum(map(bool, header.names)))
    widest = next(
        header
        for header in headers
        if header.delimiter == widest.delimiter and len(header.names) == len(widest.names)
    )
    if str(columns.get("reward")).isdigit():
        numbers = [str(index) for index in range(len(widest.names))]
        if widest.names == numbers or widest.names == ["", *numbers[:-1]]:  # pandas' header for an array
            return widest
        return Header(widest.lines - 1, widest.delimiter, numbers)

    def roles_named(header: Header) -> int:
        return len(assign_roles(header.names, columns, bandit)[0])

    best = max((header for header in headers if not _has_numbers(header)), key=roles_named, default=widest)
    if roles_named(best) > 1:
        return best
    if not _has_numbers(widest):
        return widest
    raise InputError(
        f"{path} has no header line that names its columns. Add one, or give their places, counting from 0, "
        "as in --column obs=0,1 --column action=2 --column reward=3"
    )


def _has_numbers(header: Header) -> bool:
    """Whether it is rather a row of the log."""
    return pc.mean(pc.match_substring_regex(pa.array(header.names), NUMBER)).as_py() > 0.5
