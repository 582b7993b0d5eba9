"""The tables of docs/logs-benchmark.md, from the rows that `accuracy.py` writes."""

import pandas as pd

RIGHT = 0.05
CONTROL = ("control", "other control")


def score(rows: pd.DataFrame) -> dict[str, object]:
    """A log with no value counts as an infinite error."""
    ok, error = rows.verdict == "ok", rows.error.abs().fillna(float("inf"))
    held = ok & (rows.low <= 0) & (rows.high >= 0)
    return {
        "logs": len(rows),
        "within 5%": (error <= RIGHT).sum(),
        "`ok`": ok.sum(),
        "`ok`, wrong": (ok & (error > RIGHT)).sum(),
        "`ok`, interval holds the truth": held.sum(),
        "`doubtful`": (rows.verdict == "doubtful").sum(),
        "`unusable`": (rows.verdict == "unusable").sum(),
        "median error": f"{error.median():.1%}",
    }


def markdown(heading: str, rows: dict[str, dict[str, object]]) -> str:
    columns = list(next(iter(rows.values())))
    lines = [[heading, *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *map(str, row.values())] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(rows: pd.DataFrame) -> str:
    families = {
        f"{family}{' (held out)' if held_out else ''}": group
        for (held_out, family), group in rows.groupby(["held_out", "family"])
    }
    families |= {"**all held out**": rows[rows.held_out], "**all**": rows}
    control = rows[rows.family.isin(CONTROL)]
    behaviours = dict(list(control.groupby("behaviour"))) | {
        "**all but half**": control[control.behaviour != "half"]
    }
    return "\n\n".join(
        markdown(heading, {name: score(group) for name, group in groups.items()})
        for heading, groups in (("family", families), ("behaviour", behaviours))
    )
