"""Telling rows apart in linear time, however wide they are."""

import functools

import numpy as np

CHUNK_VALUES = 1 << 22


def fingerprint(rows: np.ndarray) -> np.ndarray:
    """64 bits for each row, equal for equal rows of the same kind of number."""
    rows = rows.reshape(len(rows), -1)
    prints = []
    for part in np.array_split(rows, 1 + rows.size // CHUNK_VALUES):
        # Adding zero turns -0.0 into 0.0.
        bits = (part.astype(float) + 0.0 if part.dtype.kind == "f" else part.astype(np.int64)).view(np.uint64)
        prints.append((bits ^ bits >> 32) @ _odd_factors(rows.shape[1]))
    return np.concatenate(prints)


@functools.cache
def _odd_factors(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 63, size=count, dtype=np.uint64) * 2 + 1


def distinct(rows: np.ndarray) -> np.ndarray:
    """Each different row once."""
    return rows[np.unique(fingerprint(rows), return_index=True)[1]]


def index_in(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The place of each row among `known`, or -1."""
    if known.dtype.kind != "f" and rows.dtype.kind == "f":
        known = known.astype(rows.dtype)
    keys, wanted = fingerprint(known), fingerprint(rows.astype(known.dtype, copy=False))
    order = np.argsort(keys)
    found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or all((part == np.rint(part)).all() for part in (values[:100], values))
