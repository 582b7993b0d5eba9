"""A table of the report."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Sheet:
    title: str
    caption: str
    reading: str
    frame: pd.DataFrame
    digits: int = 3


def over_seeds(rows: pd.DataFrame, by: list[str], columns: Mapping[str, tuple[str, object]]) -> pd.DataFrame:
    """A row for each group, with a column for each (variable, statistic)."""
    return rows.groupby(by, sort=False).agg(**columns).reset_index()
