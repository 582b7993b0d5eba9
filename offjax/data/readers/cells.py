"""A column's cells as numbers, categories, ids or times, also when they are text as spreadsheets write it."""

import io
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offjax.data.readers.raw import Ragged

BLANKS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "<na>", "?", "-", ".", "\\n")
TRUE = ("true", "wahr", "vrai", "verdadero", "vero", "waar", "t", "yes", "y")
FALSE = ("false", "falsch", "faux", "falso", "onwaar", "f", "no", "n")
# In an observation or an action these are categories, which a policy should see as they were written.
ANSWERS = ("t", "yes", "y", "f", "no", "n")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$|^nan$"
# 1,234 and 1.234 are either a fraction or a thousand and more.
EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# Numbers written oddly are no categories. Nor are amounts, such as "5 mg" or "$3", if there are many.
DIGITS = r"^[+-]?\d[\d.,' ]*$"
AMOUNT = r"^[<>=~$€£ +-]*\d[\d.,' ]*([%$€£]| [a-zµ/]+)?$"
MAX_AMOUNTS = 50
PACKED = "BCJNG"  # how an LZ4 frame begins in Base64
SAMPLE_ROWS = 100_000
# Among more categories than this, which are likely ids, letter case counts.
MAX_TYPED_LABELS = 200


class Cells(NamedTuple):
    values: np.ndarray  # numbers or places in `labels`, with NaN for blanks
    dtype: np.dtype  # what the values would be without blanks
    labels: tuple[str, ...] | None = None
    respelled: tuple[tuple[str, str], ...] = ()  # odd spellings of a label, each with the usual one


class CellError(Exception):
    """`fault` completes a sentence that begins with the column, and its row if there is one."""

    def __init__(self, fault: str, row: int | None = None) -> None:
        self.fault, self.row = fault, row


def to_cells(column: Any, mark: str | None = ".", categories: bool = False) -> Cells:
    """`mark` is the decimal mark, if known. With `categories`, a column of text is read as such."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return Cells(column, column.dtype)
    if isinstance(column, Ragged):
        return _stacked(column)
    column = to_arrow(column)
    if is_text(column):
        return _from_text(column, mark, categories)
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
        column = _nulled(column, ("", "nan", "NaN", "NA", "NULL", "null"))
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


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that the text of these columns proves, if any."""
    samples = [pc.utf8_trim_whitespace(column[:SAMPLE_ROWS]) for column in columns]
    for mark in ",.":
        fraction = rf"(?i)^[^\[({mark}a-z:/]*[{mark}]\d+(e[+-]?\d+)?$"
        for sample in samples:
            if pc.any(pc.and_not(_matches(sample, fraction), _matches(sample, EITHER))).as_py():
                return mark
    return None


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


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def _nulled(text: pa.Array, blanks: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(blanks, text.type)), None, text)


def _from_text(text: pa.Array, mark: str | None, categories: bool) -> Cells:
    if (plain := _cast(text, mark)) is not None:
        return to_cells(plain)
    # Each different cell is read once.
    coded = text.dictionary_encode()
    written = pc.replace_substring(pc.utf8_trim_whitespace(coded.dictionary), "\u00a0", " ")
    if pc.any(pc.starts_with(written, PACKED)).as_py():
        raise CellError(
            "is pickled, and packed objects are never opened; "
            "have RLlib write it with output_compress_columns=[]"
        )
    cells = _nulled(pc.replace_substring(pc.utf8_lower(written), "\u2212", "-"), BLANKS)
    lists = None
    if pc.all(_matches(cells, r"(?s)^\[.*\]$|^\(.*,.*\)$")).as_py():
        lists = pc.split_pattern_regex(pc.utf8_trim(cells, "[](), \n"), r"[\[\],;\s]+")
    values = _canonical(cells, mark) if lists is None else _canonical(lists.flatten(), ".")
    is_number = _matches(values, NUMBER)
    if categories and lists is None and _are_categories(written, cells, is_number):
        return _categories(_nulled(written, ("",)), coded.indices)
    if (bad := pc.index(is_number, False).as_py()) >= 0:
        cell = bad if lists is None else pc.list_parent_indices(lists)[bad].as_py()
        fault = "is not a number" + (", and its column is not one of categories" if categories else "")
        if _matches(values[bad : bad + 1], EITHER)[0].as_py():
            fault = "may have a decimal comma or a thousands separator; save the file with decimal points"
        if others := pc.sum(pc.invert(is_number)).as_py() - 1:
            fault += f" ({others:,} other values have a fault too)"
        raise CellError(f": {written[cell].as_py()[:40]!r} {fault}", pc.index(coded.indices, cell).as_py())
    numbers: pa.Array = _cast(values, ".")
    if lists is not None:
        numbers = pa.ListArray.from_arrays(lists.offsets, numbers, mask=cells.is_null())
    return to_cells(numbers.take(coded.indices))


def _are_categories(written: pa.Array, cells: pa.Array, is_number: pa.Array) -> bool:
    """Most of the different cells are words. A stray word among numbers is a fault, not a category."""
    if cells.null_count == len(cells):  # "none" is a blank only among numbers
        return "none" in written.to_pylist()
    numeric = pc.or_(is_number, _matches(cells, AMOUNT if len(cells) > MAX_AMOUNTS else DIGITS))
    is_word = pc.or_(pc.invert(numeric), pc.is_in(cells, pa.array(ANSWERS, cells.type)))
    return pc.mean(is_word).as_py() > 0.5


def _categories(written: pa.Array, indices: pa.Array) -> Cells:
    respelled = {}
    if len(written) <= MAX_TYPED_LABELS:
        respelled = _respellings(
            written.to_pylist(), np.bincount(indices.drop_null(), minlength=len(written))
        )
        written = pa.array([respelled.get(cell, cell) for cell in written.to_pylist()], written.type)
    labels = written.drop_null().unique().sort()
    codes = to_cells(pc.index_in(written, labels).take(indices))
    return codes._replace(labels=tuple(labels.to_pylist()), respelled=tuple(respelled.items()))


def _respellings(cells: list[str | None], counts: np.ndarray) -> dict[str, str]:
    """Words that differ only in case or by a full stop are one category, spelled in the commonest way."""
    usual: dict[str, str] = {}
    words = [cell for index in np.argsort(-counts, kind="stable") if len(cell := cells[index] or "") > 2]
    found = {
        word: usual.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)
        for word in words
    }
    return {word: spelled for word, spelled in found.items() if word != spelled}


def _cast(text: pa.Array, mark: str | None) -> pa.Array | None:
    for kind in (pa.int64(), pa.float64())[: 1 if mark == "," else 2]:
        try:
            text[:100].cast(kind)  # fails at once where the whole cast would fail slowly
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _canonical(text: pa.Array, mark: str | None) -> pa.Array:
    for spellings, digit in ((TRUE, "1"), (FALSE, "0")):
        text = pc.if_else(pc.is_in(text, pa.array(spellings, text.type)), pa.scalar(digit, text.type), text)
    separator = "[ '\u202f\u2019" + {".": ",", ",": ".", None: ""}[mark] + "]"
    grouped = _matches(text, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([.,]\d*)?$")
    if pc.any(grouped).as_py():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, separator, ""), text)
    text = pc.utf8_ltrim(text, "+")
    return pc.replace_substring(text, ",", ".") if mark == "," else text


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
