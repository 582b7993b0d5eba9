"""Between a log's own values, with text and blanks, and the finite numbers that estimators need.

A *raw* row has one number for each value: a category's place among its labels, or NaN for a blank.
A *coded* row has flags for each category instead, and for a blank a typical value and a flag.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from offjax.errors import InputError, nearest

# A column with more categories gets a flag for each binary digit of their places, not one for each.
MAX_ONE_HOT = 64


@dataclasses.dataclass(frozen=True)
class Field:
    """One of the file's columns. Its cells are numbers of some shape, or categories."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    labels: tuple[Any, ...] | None = None
    fills: Mapping[int, float] = dataclasses.field(default_factory=dict)  # for each place that has blanks

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flags(self) -> int:
        if self.labels is None:
            return len(self.fills)
        kinds = len(self.labels) + len(self.fills)
        return kinds if kinds <= MAX_ONE_HOT else (kinds - 1).bit_length()

    @property
    def width(self) -> int:
        """Of its part of a coded row."""
        return self.flags + (self.size if self.labels is None else 0)

    @property
    def _is_one_hot(self) -> bool:
        return len(self.labels or ()) + len(self.fills) <= MAX_ONE_HOT

    def coded_names(self) -> list[str]:
        if self.labels is None:
            names = [f"{self.name}[{i}]" for i in range(self.size)] if self.shape else [self.name]
            return names + [f"{names[place]} missing" for place in self.fills]
        if not self._is_one_hot:
            return [f"{self.name} digit {digit}" for digit in range(self.flags)]
        return [f"{self.name}={label}" for label in self.labels] + [
            f"{self.name} missing" for _ in self.fills
        ]

    def fitted_to(self, raws: Sequence[np.ndarray]) -> "Field":
        """With a fill for each place at which these raw values have a blank."""
        fills = {}
        for place in np.flatnonzero(np.any([np.isnan(raw).any(0) for raw in raws], 0)):
            known = np.concatenate([raw[~np.isnan(raw[:, place]), place] for raw in raws])
            fills[int(place)] = float(np.quantile(known, 0.5, method="lower")) if len(known) else 0.0
        return dataclasses.replace(self, fills=fills)

    def encode(self, raw: np.ndarray) -> np.ndarray:
        blank = np.isnan(raw)
        if np.delete(blank, list(self.fills), 1).any():
            raise InputError(f"{self.name!r} is missing here, but never in the log")
        if self.labels is not None:
            codes, places = np.where(blank, len(self.labels), raw).astype(int), np.arange(self.flags)
            return codes == places if self._is_one_hot else (codes >> places & 1) == 1
        if not self.fills:
            return raw
        fills = np.array([self.fills.get(place, 0) for place in range(self.size)], raw.dtype)
        return np.hstack([np.where(blank, fills, raw), blank[:, list(self.fills)]])

    def decode(self, coded: np.ndarray) -> np.ndarray:
        """The nearest raw values, since a learned model's flags are not exactly 0 or 1."""
        if self.labels is not None:
            codes = coded.argmax(1) if self._is_one_hot else (coded > 0.5) @ (1 << np.arange(self.flags))
            codes = np.minimum(codes, len(self.labels) + len(self.fills) - 1)
            return np.where(codes < len(self.labels), codes, np.nan)[:, None]
        raw = coded[:, : self.size].astype(float) if self.fills else coded
        for flag, place in enumerate(self.fills, self.size):
            raw[coded[:, flag] > 0.5, place] = np.nan
        return raw

    def shown(self, raw: np.ndarray) -> np.ndarray:
        if self.labels is None:
            dtype = float if self.fills and self.dtype.kind != "f" else self.dtype
            return as_type(raw, np.dtype(dtype)).reshape(-1, *self.shape)
        codes = np.rint(np.nan_to_num(raw[:, 0], nan=len(self.labels))).astype(int)
        return np.array([*self.labels, None], object)[np.clip(codes, 0, len(self.labels))]

    def read(self, shown: Any) -> np.ndarray:
        """The raw values of what `shown` gives."""
        cells = np.asarray(shown)
        if self.labels is None:
            nested = cells.dtype == object and self.shape
            return (np.stack(list(cells)) if nested else cells).astype(float).reshape(len(cells), self.size)
        import pandas as pd

        cells = cells.astype(object).reshape(len(cells))
        codes = pd.Index(self.labels, dtype=object).get_indexer(cells)
        if (odd := (codes < 0) & pd.notna(cells)).any():
            cell = str(cells[odd][0])
            hint = nearest(cell, map(str, self.labels))
            raise InputError(f"{self.name!r} is never {cell!r} in the log; did you mean {hint!r}?")
        return np.where(codes < 0, np.nan, codes)[:, None]


@dataclasses.dataclass(frozen=True)
class Coding:
    """The columns of the observation or of the action. Without text, a user sees arrays of `shape`."""

    fields: tuple[Field, ...]
    shape: tuple[int, ...]
    by_position: bool = True  # whether the order says what each column is, and not its name

    @property
    def has_text(self) -> bool:
        return any(field.labels is not None for field in self.fields)

    @property
    def is_plain(self) -> bool:
        """Whether raw and coded rows are the same."""
        return not any(field.flags for field in self.fields)

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    @property
    def dtype(self) -> np.dtype:
        """Of the raw rows, when they have no blanks."""
        return np.result_type(*(field.dtype for field in self.fields))

    def parts(self, raw: np.ndarray) -> Iterator[tuple[Field, np.ndarray]]:
        stops = np.cumsum([field.size for field in self.fields])
        return zip(self.fields, np.split(raw.reshape(len(raw), self.size), stops[:-1], 1), strict=True)

    def with_dtype(self, dtype: np.dtype) -> "Coding":
        fields = (dataclasses.replace(field, dtype=dtype, fills={}) for field in self.fields)
        return dataclasses.replace(self, fields=tuple(fields))

    def fitted_to(self, *raws: np.ndarray) -> "Coding":
        if not any(raw.dtype.kind == "f" and np.isnan(raw.sum()) for raw in raws):
            return self
        parts = zip(*([part for _, part in self.parts(raw)] for raw in raws), strict=True)
        return dataclasses.replace(self, fields=tuple(map(Field.fitted_to, self.fields, parts)))

    def encode(self, raw: np.ndarray) -> np.ndarray:
        if self.is_plain:
            return raw
        dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.int64)
        return np.hstack([as_type(field.encode(part), dtype) for field, part in self.parts(raw)])

    def decode(self, coded: np.ndarray) -> np.ndarray:
        if self.is_plain:
            return coded
        parts = np.split(coded, np.cumsum([field.width for field in self.fields])[:-1], 1)
        return np.hstack(list(map(Field.decode, self.fields, parts)))

    def shown(self, raw: np.ndarray) -> Any:
        """An array, or a DataFrame if a column is text."""
        if not self.has_text:
            has_blanks = not self.is_plain and self.dtype.kind != "f"
            return as_type(raw, np.dtype(float) if has_blanks else self.dtype).reshape(-1, *self.shape)
        import pandas as pd

        columns = {field.name: field.shown(part) for field, part in self.parts(raw)}
        return pd.DataFrame({name: list(v) if v.ndim > 1 else v for name, v in columns.items()})

    def read(self, shown: Any) -> np.ndarray:
        """The raw rows of a batch like those that `shown` gives, or of a dict of its columns."""
        names = [field.name for field in self.fields]
        if hasattr(shown, "keys") and (self.has_text or all(name in shown for name in names)):
            if lacking := [name for name in names if name not in shown]:
                raise InputError(f"expected the columns {', '.join(names)}, but {lacking[0]!r} is not there")
            return np.hstack([field.read(np.atleast_1d(shown[field.name])) for field in self.fields])
        cells = np.atleast_1d(np.asarray(shown, object if self.has_text else None))
        if cells.shape != self.shape and (not len(cells) or cells[0:1].size != self.size):
            raise InputError(f"expected a batch of values of shape {self.shape}, but got shape {cells.shape}")
        if not self.has_text:
            return cells.reshape(-1, self.size)
        return np.hstack([field.read(part) for field, part in self.parts(cells.reshape(-1, self.size))])


def as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest values of that type. JAX's arrays keep their own precision."""
    if values.dtype.kind == "f" and dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = values.round().clip(float(low), float(high))
    if isinstance(values, np.ndarray):
        return values.astype(dtype, copy=False)
    return values.astype({"b": bool, "f": float}.get(dtype.kind, int))


def relabelled(codings: Sequence[Coding], raws: Sequence[np.ndarray]) -> tuple[Coding, list[np.ndarray]]:
    """One coding for rows whose columns correspond, with all their categories, and the rows in it."""
    first = codings[0]
    if not any(coding.has_text for coding in codings):
        return first.with_dtype(np.result_type(*(coding.dtype for coding in codings))), list(raws)
    if len({tuple(field.size for field in coding.fields) for coding in codings}) > 1:
        names = " and ".join(", ".join(field.name for field in coding.fields) for coding in codings)
        raise InputError(f"the columns {names} do not correspond one to one")
    fields, columns = [], []
    for parts in zip(*map(Coding.parts, codings, raws), strict=True):
        texts = [field for field, _ in parts if field.labels is not None]
        for field, raw in parts:
            if texts and field.labels is None and not np.isnan(raw).all():
                raise InputError(f"{texts[0].name!r} holds text where {field.name!r} holds numbers")
        labels = tuple(sorted({label for field in texts for label in field.labels or ()})) if texts else None
        dtype = np.result_type(*(field.dtype for field in texts or [field for field, _ in parts]))
        fields.append(Field(parts[0][0].name, parts[0][0].shape, dtype, labels))
        columns.append(
            [raw if field.labels is None else fields[-1].read(field.shown(raw)) for field, raw in parts]
        )
    return dataclasses.replace(first, fields=tuple(fields)), [
        np.hstack(row) for row in zip(*columns, strict=True)
    ]
