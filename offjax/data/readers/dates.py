"""Dates and times of day, which may give the order of a log's rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offjax.data.readers.cells import is_text, to_arrow, to_cells
from offjax.data.readers.raw import Ragged

DATED = r"\d[-/.]\d+[-/.]\d|\d:\d|\d\W*[a-zA-Z]{3,}\W*\d|[a-zA-Z]{3,}\W+\d+\W+\d"
DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.]\d"


def to_times(column: Any) -> list[np.ndarray]:
    """Each way to read the cells as times: none, one, or two if the day or the month may come first.

    A cell that is no time gives NaN.
    """
    if isinstance(column, Ragged) or (isinstance(column, np.ndarray) and column.dtype.kind in "biuf"):
        return []
    column = to_arrow(column)
    if pa.types.is_temporal(column.type):
        return [to_cells(column).values]
    if not is_text(column) or not pc.any(pc.match_substring_regex(column[:100], DATED)).as_py():
        return []
    import pandas as pd

    coded = pc.utf8_trim_whitespace(column).dictionary_encode()
    text = coded.dictionary.to_pandas()
    readings = [pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")]
    if (readings[0].isna() & (text != "")).any():
        most = text.str.extract(DAY_AND_MONTH).astype(float).max()
        orders = [dayfirst for dayfirst in (False, True) if most[int(dayfirst)] <= 12] or [False]
        readings = [
            pd.to_datetime(text, format="mixed", dayfirst=dayfirst, utc=True, errors="coerce")
            for dayfirst in orders
        ]
    return [to_cells(pa.array(times).take(coded.indices)).values for times in readings]
