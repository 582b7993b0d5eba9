"""Results as plain tables: every cell, CSV, and the summary that a sweep prints."""

import pandas as pd
import xarray as xr

from offjax.report.view import CASE, View, cells, mixtures, thinned, where
from offjax.report.words import ESTIMATE_DIGITS, failures, number

__all__ = ["cells", "csv_bytes", "summary"]

SUMMARY_ROWS = 25
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """CSV in which a spreadsheet takes no text for a formula. Numbers stay numbers."""
    guarded = frame.copy()
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        guarded[column] = frame[column].map(_as_text)
    return guarded.rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n").encode()


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_STARTS_A_FORMULA) else value


def summary(results: xr.Dataset) -> pd.DataFrame:
    """Median errors over seeds; without truth, the median seed's estimate. A large run is thinned."""
    main = _few_cases(View(results).main)
    rows = []
    for case, group in main.groupby(CASE, sort=False):
        row = dict(zip(CASE, map(str, case), strict=True))
        for estimator, fits in group.groupby("estimator", sort=False):
            describe = _errors if fits["error"].notna().any() else _estimate
            row |= {f"{estimator.upper()} {name}": text for name, text in describe(fits).items()}
        rows.append(row)
    return pd.DataFrame(rows, columns=None if rows else CASE).fillna("")


def _few_cases(main: pd.DataFrame) -> pd.DataFrame:
    def too_many(frame: pd.DataFrame) -> bool:
        return len(frame.drop_duplicates(CASE)) > SUMMARY_ROWS

    if too_many(main):
        main = mixtures(main)
    if too_many(main):
        main = thinned(main[main["lead"]], "task", SUMMARY_ROWS)
    if too_many(main):
        most = SUMMARY_ROWS // main["task"].nunique()
        main = pd.concat(thinned(task, "dataset", most) for _, task in main.groupby("task", sort=False))
    return main


def _errors(fits: pd.DataFrame) -> dict[str, str]:
    picks = {"oracle": where(fits, oracle=1), "chosen": where(fits, chosen=1)}
    return {f"{name} rmse": _noted(number(seeds["error"].median()), seeds) for name, seeds in picks.items()}


def _estimate(fits: pd.DataFrame) -> dict[str, str]:
    seeds = where(fits, chosen=1).sort_values("value")
    if seeds.empty:
        return {}
    middle = seeds.iloc[(len(seeds) - 1) // 2]
    value, low, high = (
        number(middle[name], ESTIMATE_DIGITS) for name in ("value", "value_low", "value_high")
    )
    text = f"{value} [{low}, {high}]" if low else value
    if middle["leaks"]:
        text += " (leak)"
    return {"value [sampling noise only]": _noted(text, seeds)}


def _noted(text: str, seeds: pd.DataFrame) -> str:
    return f"{text} ({failures(seeds['status'])})".lstrip() if seeds["failed"].any() else text
