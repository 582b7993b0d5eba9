"""A column's cells as arrays of numbers, whether they hold numbers, lists, text or images."""

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offjax.data.readers.raw import CellError, Ragged
from offjax.data.readers.text import nulled, parse


class Cells(NamedTuple):
    values: np.ndarray  # numbers or places in `labels`, with NaN for blanks
    dtype: np.dtype  # what the values would be without blanks
    labels: tuple[str, ...] | None = None
    respelled: tuple[tuple[str, str], ...] = ()


def to_cells(column: Any, mark: str | None = ".", categories: bool = False) -> Cells:
    """`mark` is the decimal mark, if known. With `categories`, a column of text is read as such."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return Cells(column, column.dtype)
    if isinstance(column, Ragged):
        return _stacked(column)
    column = to_arrow(column)
    if is_text(column):
        numbers, labels, respelled = parse(column, mark, categories)
        return to_cells(numbers)._replace(labels=labels, respelled=respelled)
    if is_list(column):
        return _stacked(to_ragged(column))
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return to_cells(decoded_images(column.to_pylist()))
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    if not pa.types.is_primitive(column.type):
        raise CellError(f"holds {column.type}, not numbers")
    dtype = column[:0].to_numpy(zero_copy_only=False).dtype
    filled = column.cast(pa.float64(), safe=False) if column.null_count else column
    return Cells(filled.to_numpy(zero_copy_only=False), dtype)


def to_ids(column: Any) -> np.ndarray:
    """Numbers that are equal where the cells are, and NaN where they are blank."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column
    column = to_arrow(column)
    if is_text(column):
        column = pc.replace_substring(pc.utf8_trim_whitespace(column), "\u00a0", " ")
        column = nulled(column, ("", "nan", "NaN", "NA", "NULL", "null"))
    elif is_list(column) or pa.types.is_floating(column.type):
        return to_cells(column).values
    return to_cells(column.dictionary_encode().indices).values


def to_arrow(column: Any) -> pa.Array:
    if isinstance(column, np.ndarray):
        column = _from_numpy(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    return column.storage if isinstance(column.type, pa.BaseExtensionType) else column


def to_ragged(lists: pa.Array) -> Ragged:
    return Ragged(lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy())


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_list(column: pa.Array) -> bool:
    return hasattr(column.type, "value_field")


def decoded_images(files: Iterable[bytes]) -> np.ndarray:
    from PIL import Image

    try:
        return np.stack([np.asarray(Image.open(io.BytesIO(file), formats=("JPEG", "PNG"))) for file in files])
    except (OSError, ValueError) as error:
        raise CellError(
            "holds bytes that are not images of one size; packed objects are never opened"
        ) from error


def _from_numpy(values: np.ndarray) -> pa.Array:
    if values.dtype.kind not in "OSU" and values.ndim == 1:
        return pa.array(values.astype(np.float32) if values.dtype.name == "bfloat16" else values)
    cells = (np.char.decode(values) if values.dtype.kind == "S" else values).tolist()
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # As text, the odd cell among numbers is found and named.
        return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells])


def _stacked(lists: Ragged) -> Cells:
    lengths = lists.lengths
    present = lengths > 0
    width = lengths[present.argmax()] if len(lengths) else 0
    if (odd := present & (lengths != width)).any():
        raise CellError(f"has {lengths[odd.argmax()]} values, but others have {width}", int(odd.argmax()))
    if not width:
        return to_cells(np.full(len(lengths), np.nan))
    try:
        flat = to_cells(lists.values)
    except CellError as error:
        raise CellError(
            error.fault, error.row and int(np.flatnonzero(present)[error.row // width])
        ) from error
    values = flat.values.reshape(-1, width, *flat.values.shape[1:])
    if present.all():
        return flat._replace(values=values)
    padded = np.full((len(lengths), *values.shape[1:]), np.nan)
    padded[present] = values
    return flat._replace(values=padded)
