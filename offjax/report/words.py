"""Numbers and names as the report prints them."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

# An interval's ends often agree in their first three digits.
ESTIMATE_DIGITS = 5


def number(value: float, digits: int = 3) -> str:
    """Significant digits, and as many more as tell a radius from 1. NaN is blank."""
    if math.isnan(value):
        return ""
    if 0 < abs(value) < 1e-3 or abs(value) >= 1e5:
        return (
            np.format_float_scientific(value, digits - 1, trim="-", exp_digits=1)
            .replace("+", "")
            .replace(".e", "e")
        )
    if 1e-6 < abs(value - 1) < 0.01:
        digits = max(digits, 1 - math.floor(math.log10(abs(value - 1))))
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def span(values: Iterable[float]) -> str:
    known = pd.Series(values).dropna()
    low, high = number(known.min()), number(known.max())
    return low if low == high else f"{low} to {high}"


def share(flags: pd.Series) -> str:
    return f"{flags.sum():,} of {len(flags):,}"


def listed(parts: Iterable[str], most: int = 3) -> str:
    parts = list(parts)
    return "; ".join(parts[:most]) + (f"; and {len(parts) - most} more" if len(parts) > most else "")


def failures(status: pd.Series) -> str:
    """Such as "2/5 diverged"; empty when every seed is ok."""
    counts = status[status != "ok"].value_counts()
    return ", ".join(f"{count}/{len(status)} {name}" for name, count in counts.items())


def worst_against_best(rows: pd.DataFrame) -> str:
    """The task and features in which the choice of dataset matters most."""
    medians = rows.groupby(["task", "features", "dataset"], sort=False)["error"].median()
    cases = medians.groupby(["task", "features"], sort=False)
    task, features = (cases.max() / cases.min()).fillna(1).idxmax()
    errors = medians.xs((task, features), level=["task", "features"]).sort_values()
    ends = dict.fromkeys(f"{number(errors.iloc[i])} on {errors.index[i]}" for i in (0, -1))
    which = f"Datasets differ most in {task}, {features}" if len(cases) > 1 else f"In {task}, {features}"
    return f"{which}: the median final error is {' and '.join(ends)}."
