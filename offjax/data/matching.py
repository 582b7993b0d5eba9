"""Matching the columns of several logs by name."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from offjax.data.coding import Coding, relabelled
from offjax.data.readers.columns import words
from offjax.errors import InputError


def matched(
    codings: Mapping[str, Coding], raws: Mapping[str, np.ndarray], what: str
) -> tuple[Coding, list[np.ndarray]]:
    """One coding for all the logs, in the first one's order, and each log's raw rows in it."""
    lead = next((name for name, coding in codings.items() if not coding.by_position), next(iter(codings)))
    names, ordered, rows = _names(codings[lead]), [], []
    # Columns with no names can follow the others' order only if those agree on one.
    is_one_order = len({tuple(_names(coding)) for coding in codings.values() if not coding.by_position}) <= 1
    for name, coding in codings.items():
        own, parts = _names(coding), list(coding.parts(raws[name]))
        if sorted(own) == sorted(names) and len(set(own)) == len(own):
            parts = [parts[own.index(one)] for one in names]
            fits = [field.size for field, _ in parts] == [field.size for field in codings[lead].fields]
        else:
            fits = coding.by_position and is_one_order and coding.size == codings[lead].size
        if not fits:
            raise InputError(
                f"the {what} of log {name} ({_described(coding)}) cannot be matched with those of log {lead} "
                f"({_described(codings[lead])}); list them in one order in each log's `columns`"
            )
        ordered.append(dataclasses.replace(coding, fields=tuple(field for field, _ in parts)))
        rows.append(np.hstack([part for _, part in parts]))
    return relabelled(ordered, rows)


def recoded(
    codings: Mapping[str, Coding], coded: Mapping[str, np.ndarray], what: str
) -> tuple[Coding, list[np.ndarray]]:
    """As `matched`, for coded rows."""
    coding, raws = matched(codings, {name: codings[name].decode(rows) for name, rows in coded.items()}, what)
    coding = coding.fitted_to(*raws)
    return coding, [coding.encode(raw) for raw in raws]


def _names(coding: Coding) -> list[tuple[str, ...]]:
    """Without the words that all of them begin with, so that `obs_x` matches `state_x`."""
    names = [words(field.name) for field in coding.fields]
    while all(len(name) > 1 and name[0] == names[0][0] for name in names):
        names = [name[1:] for name in names]
    return list(map(tuple, names))


def _described(coding: Coding) -> str:
    return ", ".join(field.name + (str(list(field.shape)) if field.shape else "") for field in coding.fields)
