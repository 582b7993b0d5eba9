"""Numbers and names as the report prints them."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd


def number(value: float) -> str:
    """Three significant digits, and as many more as tell a radius from 1."""
    if math.isnan(value):
        return ""
    if 100 <= abs(value) < 1e5:
        return f"{value:.0f}"
    if 0 < abs(value) < 1e-3:
        return np.format_float_scientific(value, 2, trim="-", exp_digits=1).replace(".e", "e")
    digits = 2 - math.floor(math.log10(abs(value - 1))) if 1e-6 < abs(value - 1) < 0.01 else 3
    return f"{value:.{min(digits, 7)}g}".replace("e+0", "e").replace("e+", "e")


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
