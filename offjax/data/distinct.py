"""Telling rows apart exactly, by sorting one hash for each however wide they are.

Rows with equal hashes are compared. If two differ, everything is hashed again with another salt.
"""

import itertools
from collections.abc import Iterator

import numpy as np

CHUNK_VALUES = 1 << 18


def distinct(rows: np.ndarray) -> np.ndarray:
    """Each different row once."""
    return rows[_grouped(rows)[0]]


def row_ids(rows: np.ndarray) -> np.ndarray:
    """A number from 0 up for each row, which only equal rows share."""
    return _grouped(rows)[1]


def index_in(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The place of each row among `known`, or -1."""
    if known.dtype.kind != "f" and rows.dtype.kind == "f":
        known = known.astype(rows.dtype)
    if known.dtype.kind == "f":
        rows = rows.astype(known.dtype, copy=False)
    for salt in itertools.count():
        keys, wanted = _hashes(known, salt), _hashes(rows, salt)
        order = np.argsort(keys)
        found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        found = np.where(keys[found] == wanted, found, -1)
        if _all_match(rows, known, found):
            break
    return found


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or all((part == np.rint(part)).all() for part in (values[:100], values))


def _grouped(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    for salt in itertools.count():
        _, first, ids = np.unique(_hashes(rows, salt), return_index=True, return_inverse=True)
        if len(first) == len(rows) or _all_match(rows, rows, first[ids]):
            break
    return first, ids


def _all_match(rows: np.ndarray, known: np.ndarray, found: np.ndarray) -> bool:
    """Whether each row equals the known one that was found for it."""
    return all(
        ((_bits(rows[part]) == _bits(known[found[part]])).all(1) | (found[part] < 0)).all()
        for part in _chunks(rows)
    )


def _hashes(rows: np.ndarray, salt: int) -> np.ndarray:
    hashes = np.empty(len(rows), np.uint64)
    offsets = np.random.default_rng(salt).integers(1 << 64, size=rows[:1].size, dtype=np.uint64)
    for part in _chunks(rows):
        # SplitMix64's finaliser, so that each bit of a value moves every bit of the sum.
        bits = _bits(rows[part]) + offsets
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits ^= bits >> shift
            bits *= factor
        hashes[part] = (bits ^ bits >> 31).sum(1)
    return hashes


def _bits(rows: np.ndarray) -> np.ndarray:
    # Adding zero turns -0.0 into 0.0.
    wide = rows.astype(float) + 0.0 if rows.dtype.kind == "f" else rows.astype(np.int64)
    return wide.reshape(len(rows), -1).view(np.uint64)


def _chunks(rows: np.ndarray) -> Iterator[slice]:
    size = 1 + CHUNK_VALUES // max(rows[:1].size, 1)
    return (slice(start, start + size) for start in range(0, len(rows), size))
