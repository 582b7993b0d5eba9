"""Arrow columns to arrays of numbers, whether they hold numbers, lists or text as spreadsheets write it."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offjax.data.readers.table import place
from offjax.errors import InputError

BLANKS = ("", "nan", "na", "n/a", "#n/a", "null", "none")
TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "waar")
FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# 1,234 and 1.234 are either a fraction or a thousand and more.
EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
SAMPLE_ROWS = 100_000


def from_objects(name: str, values: np.ndarray, labels: bool) -> np.ndarray:
    cells = values.tolist()
    if any(isinstance(cell, str) for cell in cells):  # as text, the odd cell among numbers is found and named
        cells = [str(cell) if isinstance(cell, int | float) else cell for cell in cells]
    try:
        return to_numbers(name, pa.array(cells, from_pandas=True), labels=labels)
    except pa.ArrowException as error:
        raise InputError(f"column {name!r} is not an array of numbers: {error}") from error


def to_numbers(
    name: str, column: pa.Array, first_line: int | None = None, mark: str | None = ".", labels: bool = False
) -> np.ndarray:
    """Blanks become NaN. `mark` is the decimal mark, if known. With `labels`, any text is numbered."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.storage
    if _is_text(column) and labels:
        column = _number_labels(column)
    elif _is_text(column):
        column = _parse(name, column, first_line, mark)
    if pa.types.is_struct(column.type):
        raise InputError(f"column {name!r} holds records, not numbers")
    if pa.types.is_nested(column.type):
        return _stack_lists(name, column, first_line)
    if not any(
        check(column.type) for check in (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_null)
    ):
        raise InputError(f"column {name!r} holds {column.type}, not numbers; packed objects are never opened")
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    if column.null_count or pa.types.is_decimal(column.type):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that the text of these columns proves, if any."""
    samples = [pc.utf8_trim_whitespace(column[:SAMPLE_ROWS]) for column in columns]
    for mark in ",.":
        fraction = rf"(?i)^[^\[({mark}]*[{mark}]\d+(e[+-]?\d+)?$"
        for sample in samples:
            if pc.any(pc.and_not(_matches(sample, fraction), _matches(sample, EITHER))).as_py():
                return mark
    return None


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def _without_blanks(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(BLANKS, text.type)), None, text)


def _number_labels(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\u00a0", " ")
    return _without_blanks(text).dictionary_encode().indices


def _parse(name: str, text: pa.Array, first_line: int | None, mark: str | None) -> pa.Array:
    if (plain := _cast(text, mark)) is not None:
        return plain
    original = text
    text = _without_blanks(pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(text)), "\u2212", "-"))
    if pc.all(_matches(text, r"^\[.*\]$|^\(.*,.*\)$|(?s)^\[.*\]$")).as_py():
        cells = pc.split_pattern_regex(pc.utf8_trim(text, "[](), \n"), r"[\[\],;\s]+")
        values, rows = _canonical(cells.flatten(), "."), pc.list_parent_indices(cells)
    else:
        cells, values, rows = None, _canonical(text, mark), None
    if (bad := pc.index(_matches(values, NUMBER + "|^nan$"), False).as_py()) >= 0:
        row = bad if rows is None else rows[bad].as_py()
        fault = "is not a number"
        if _matches(values[bad : bad + 1], EITHER)[0].as_py():
            fault = "may have a decimal comma or a thousands separator; save the file with decimal points"
        raise InputError(f"{place(name, row, first_line)}: {original[row].as_py()[:40]!r} {fault}")
    numbers = _cast(values, ".")
    return numbers if cells is None else pa.ListArray.from_arrays(cells.offsets, numbers, mask=text.is_null())


def _cast(text: pa.Array, mark: str | None) -> pa.Array | None:
    for kind in (pa.int64(), pa.float64())[: 1 if mark == "," else 2]:
        try:
            text[:100].cast(kind)  # fails at once where the whole cast would fail slowly
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _canonical(text: pa.Array, mark: str | None) -> pa.Array:
    for words, digit in ((TRUE, "1"), (FALSE, "0")):
        text = pc.if_else(pc.is_in(text, pa.array(words, text.type)), pa.scalar(digit, text.type), text)
    separator = "[ '\u00a0\u202f\u2019" + {".": ",", ",": ".", None: ""}[mark] + "]"
    grouped = _matches(text, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([.,]\d*)?$")
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, separator, ""), text)
    text = pc.utf8_ltrim(text, "+")
    return pc.replace_substring(text, ",", ".") if mark == "," else text


def _stack_lists(name: str, column: pa.Array, first_line: int | None) -> np.ndarray:
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    present = lengths > 0
    width = lengths[present.argmax()] if len(lengths) else 0
    if (odd := present & (lengths != width)).any():
        row = int(odd.argmax())
        raise InputError(f"{place(name, row, first_line)} has {lengths[row]} values, but others have {width}")
    if not width:
        return np.full(len(column), np.nan)
    flat = to_numbers(name, column.flatten())
    values = flat.reshape(-1, width, *flat.shape[1:])
    if present.all():
        return values
    padded = np.full((len(column), *values.shape[1:]), np.nan)
    padded[present] = values
    return padded
