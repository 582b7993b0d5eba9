"""The error that an `ok` may have."""

import math
from typing import NamedTuple

from offjax.errors import InputError


class Tolerance(NamedTuple):
    size: float
    relative: bool

    def at(self, value: float) -> float:
        return self.size * abs(value) if self.relative else self.size

    def __str__(self) -> str:
        return f"{100 * self.size:g}% of the value" if self.relative else f"{self.size:g}"


def parse_tolerance(given: float | str) -> Tolerance:
    """A number is in the reward's units, and text such as "5%" is a share of the value."""
    text = str(given).strip()
    try:
        size = float(text.removesuffix("%"))
    except ValueError:
        size = math.nan
    if not 0 < size < math.inf:
        raise InputError(f'the tolerance must be a positive number or a share such as "5%", but is {given!r}')
    return Tolerance(size / 100, True) if text.endswith("%") else Tolerance(size, False)
