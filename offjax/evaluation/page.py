"""One HTML page of an evaluation or a ranking, with nothing to fetch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from offjax.errors import InputError

if TYPE_CHECKING:
    from offjax.evaluation.ranking import Difference
    from offjax.evaluation.result import Evaluation

SIGNATURE = '<meta name="generator" content="offjax evaluate">'


class Axis(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        """In percent of the width. What falls outside stays at the edge."""
        return round(min(max(100 * (value - self.low) / (self.high - self.low), 0), 100), 2)


def render(evaluations: Mapping[str, "Evaluation"], differences: Sequence["Difference"] = ()) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("offjax.evaluation", "."), autoescape=True, trim_blocks=True
    )
    templates.filters["number"] = lambda value: f"{value:.4g}"
    return templates.get_template("page.html").render(
        evaluations=evaluations,
        axes={name: _axis(_landmarks(one)) for name, one in evaluations.items()},
        differences=differences,
        difference_axis=_axis([0, *(end for one in differences for end in one.interval or [one.value])]),
        audit=next(iter(evaluations.values())).audit,
    )


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Only such a page may be overwritten by another."""
    if os.path.lexists(path):
        with Path(path).open("rb") as file:
            if SIGNATURE.encode() not in file.read(1024):
                raise InputError(f"{path} exists and is not a report of offjax evaluate; choose another name")


def _landmarks(evaluation: "Evaluation") -> list[float]:
    """Every value, and the chosen one's interval and tolerance. A wider interval may run off the axis."""
    marks = [one.value for one in evaluation.estimates.values() if one.value is not None]
    if evaluation.value is not None and evaluation.tolerance is not None:
        marks += [evaluation.value - evaluation.tolerance, evaluation.value + evaluation.tolerance]
    return [*marks, *(evaluation.interval or ())]


def _axis(marks: Iterable[float]) -> Axis:
    marks = list(marks) or [0.0]
    margin = 0.2 * (max(marks) - min(marks)) or 1.0
    return Axis(min(marks) - margin, max(marks) + margin)
