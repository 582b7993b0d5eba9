"""JSON Lines, and JSON as records or as columns."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from offjax.data.readers.arrow_files import from_arrow
from offjax.data.readers.columns import assign_roles
from offjax.data.readers.csv_files import MAX_LINE, open_text
from offjax.data.readers.objects import from_object
from offjax.data.readers.raw import RawColumns
from offjax.errors import InputError


def read_json(path: Path) -> RawColumns:
    """Tools use the endings .json and .jsonl for either form."""
    with open_text(path) as file:
        lines = filter(str.strip, file)
        first, second = next(lines, ""), next(lines, "")
    if not (second and isinstance(_parsed(first), dict)):
        return from_object(_document(path))
    try:
        options = pyarrow.json.ReadOptions(block_size=MAX_LINE, use_threads=False)
        return from_arrow(pyarrow.json.read_json(path, options))
    except pa.ArrowInvalid:
        # Python writes values whose type changes. Its own parser is slower, but reads them.
        return from_object(list(_records(path)))


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError:
        return None


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if isinstance(record := _parsed(line), dict):
                yield record
            elif line.strip():
                raise InputError(f"line {number} of {path} is not one JSON object, as each line must be")


def _document(path: Path) -> Any:
    try:
        with open_text(path) as file:
            document = json.load(file)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is neither JSON nor JSON Lines: {error}") from error
    if isinstance(document, dict) and {"columns", "data"} <= document.keys():  # pandas' "split"
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    document = _listed(document)
    if not isinstance(document, dict):
        return document
    columns = {name: _listed(column) for name, column in document.items()}
    rewards = assign_roles(columns, {})[0].get("reward", [])
    is_one_step = any(not isinstance(columns[name], list) for name in rewards)
    return [document] if is_one_step else columns


def _listed(value: Any) -> Any:
    """pandas writes rows as a dict by their numbers."""
    return list(value.values()) if isinstance(value, dict) and all(map(str.isdigit, value)) else value
