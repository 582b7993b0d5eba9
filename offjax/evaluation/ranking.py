"""Several policies on one log. The same episodes are left out for each, so shared noise cancels."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

from offjax.data.audit import Audit
from offjax.estimators.estimate import Estimate, half_width
from offjax.estimators.problem import Problem
from offjax.evaluation.choice import Choice, independent
from offjax.evaluation.page import render
from offjax.evaluation.result import Evaluation, Interval, Verdict, describe, plain
from offjax.evaluation.summary import summarise
from offjax.evaluation.tolerance import Tolerance
from offjax.evaluation.verdict import standing_doubts


class Difference(NamedTuple):
    """How much more `better` is worth than `worse`, with its paired 95% interval.

    `ok` claims the order or, given an absolute tolerance, that the two are equal to within it.
    """

    better: str
    worse: str
    value: float
    interval: Interval | None
    verdict: Verdict
    reasons: list[str]

    def __str__(self) -> str:
        heading = f"{self.better} - {self.worse} = {describe(self.value, self.interval)} is {self.verdict}"
        return "\n".join([heading, *(f"  - {reason}" for reason in self.reasons)])


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Evaluations by name, best first and unusable ones last, and the difference of each usable pair."""

    evaluations: dict[str, Evaluation]
    differences: list[Difference]
    audit: Audit = dataclasses.field(repr=False)

    def __getitem__(self, name: str) -> Evaluation:
        return self.evaluations[name]

    def to_dict(self) -> dict[str, Any]:
        return {
            "ranking": [{"policy": name} | found.to_dict() for name, found in self.evaluations.items()],
            "differences": plain(self.differences),
        }

    def to_html(self) -> str:
        """One page for a colleague."""
        return render(self.evaluations, self.differences)

    def __str__(self) -> str:
        places = [
            f"{place}. {name} is {found}" for place, (name, found) in enumerate(self.evaluations.items(), 1)
        ]
        return "\n".join([*places, *map(str, self.differences)])


def rank(problem: Problem, choices: dict[str, Choice], tolerance: Tolerance) -> Ranking:
    found = {name: summarise(problem, choice, tolerance) for name, choice in choices.items()}
    values = {name: e.value for name, e in found.items() if e.value is not None}
    order, differences = sorted(values, key=values.__getitem__, reverse=True), []
    for better, worse in itertools.combinations(order, 2):
        gap = values[better] - values[worse]
        error, verdict, reasons = _judge(problem, choices[better], choices[worse], gap, tolerance)
        interval = (gap - error, gap + error) if math.isfinite(error) else None
        differences.append(Difference(better, worse, gap, interval, verdict, reasons))
    return Ranking({name: found[name] for name in order} | found, differences, problem.log.audit)


def _judge(
    problem: Problem, better: Choice, worse: Choice, gap: float, tolerance: Tolerance
) -> tuple[float, Verdict, list[str]]:
    doubts = [doubt for one in (better, worse) for doubt in standing_doubts(problem, one)]
    pairs = itertools.product(_confirming(problem, better), _confirming(problem, worse))
    reaches = (abs(one.value - other.value - gap) + _paired_error(one, other) / 2 for one, other in pairs)
    reach, error = min(reaches, default=None), _paired_error(better.estimate, worse.estimate)
    error = max(error, reach or 0)
    level = not tolerance.relative and gap + error <= tolerance.size
    if not level and error >= gap:
        doubts.insert(0, "The interval holds zero, so the log does not settle which is better.")
    if reach is None:
        doubts.append("No independent estimator can be trusted here, so nothing confirms this difference.")
    if doubts:
        return error, "doubtful", list(dict.fromkeys(doubts))
    claim = (
        f"They are equal to within {tolerance}." if level else "The order holds across the whole interval."
    )
    return error, "ok", [claim]


def _confirming(problem: Problem, choice: Choice) -> list[Estimate]:
    if choice.estimate.exact:
        return [choice.estimate]
    return list(independent(problem, choice.estimates, choice.name).values())


def _paired_error(first: Estimate, second: Estimate) -> float:
    """Only sampling noise cancels. The errors of two fits, and their gaps in coverage, may add."""
    # The floors on noise cancel too, except for what one has beyond its measured noise.
    beyond = (max(one.rare_error - half_width(one.values), 0) for one in (first, second))
    noise = half_width(first.values - second.values) + max(beyond)
    at_stake = first.coverage.at_stake + second.coverage.at_stake
    return math.hypot(noise, first.fit_error, second.fit_error) + at_stake
