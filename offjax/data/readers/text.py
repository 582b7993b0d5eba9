"""Cells of text, as programs and spreadsheets write numbers, flags, lists and categories."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offjax.data.readers.raw import CellError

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


class Parsed(NamedTuple):
    numbers: pa.Array  # or lists of them, or places in `labels`
    labels: tuple[str, ...] | None = None
    respelled: tuple[tuple[str, str], ...] = ()  # odd spellings of a label, each with the usual one


def decimal_mark(columns: Iterable[pa.Array]) -> str | None:
    """The mark that the text of these columns proves, if any."""
    samples = [pc.utf8_trim_whitespace(column[:SAMPLE_ROWS]) for column in columns]
    for mark in ",.":
        fraction = rf"(?i)^[^\[({mark}a-z:/]*[{mark}]\d+(e[+-]?\d+)?$"
        for sample in samples:
            if pc.any(pc.and_not(_matches(sample, fraction), _matches(sample, EITHER))).as_py():
                return mark
    return None


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def nulled(text: pa.Array, blanks: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(blanks, text.type)), None, text)


def parse(text: pa.Array, mark: str | None, categories: bool) -> Parsed:
    """`mark` is the decimal mark, if known. With `categories`, a column of words is read as such."""
    if (plain := _cast(text, mark)) is not None:
        return Parsed(plain)
    # Each different cell is read once.
    coded = text.dictionary_encode()
    written = pc.replace_substring(pc.utf8_trim_whitespace(coded.dictionary), "\u00a0", " ")
    if pc.any(pc.starts_with(written, PACKED)).as_py():
        raise CellError(
            "is pickled, and packed objects are never opened; "
            "have RLlib write it with output_compress_columns=[]"
        )
    cells = nulled(pc.replace_substring(pc.utf8_lower(written), "\u2212", "-"), BLANKS)
    lists = None
    if pc.all(_matches(cells, r"(?s)^\[.*\]$|^\(.*,.*\)$")).as_py():
        lists = pc.split_pattern_regex(pc.utf8_trim(cells, "[](), \n"), r"[\[\],;\s]+")
    values = _canonical(cells, mark) if lists is None else _canonical(lists.flatten(), ".")
    is_number = _matches(values, NUMBER)
    if categories and lists is None and _are_categories(written, cells, is_number):
        return _categories(nulled(written, ("",)), coded.indices)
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
    return Parsed(numbers.take(coded.indices))


def _are_categories(written: pa.Array, cells: pa.Array, is_number: pa.Array) -> bool:
    """Most of the different cells are words. A stray word among numbers is a fault, not a category."""
    if cells.null_count == len(cells):  # "none" is a blank only among numbers
        return "none" in written.to_pylist()
    numeric = pc.or_(is_number, _matches(cells, AMOUNT if len(cells) > MAX_AMOUNTS else DIGITS))
    is_word = pc.or_(pc.invert(numeric), pc.is_in(cells, pa.array(ANSWERS, cells.type)))
    return pc.mean(is_word).as_py() > 0.5


def _categories(written: pa.Array, indices: pa.Array) -> Parsed:
    respelled = {}
    if len(written) <= MAX_TYPED_LABELS:
        respelled = _respellings(
            written.to_pylist(), np.bincount(indices.drop_null(), minlength=len(written))
        )
        written = pa.array([respelled.get(cell, cell) for cell in written.to_pylist()], written.type)
    labels = written.drop_null().unique().sort()
    codes = pc.index_in(written, labels).take(indices)
    return Parsed(codes, tuple(labels.to_pylist()), tuple(respelled.items()))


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
