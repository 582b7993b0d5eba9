"""Several policies on one log. The same episodes are left out for each, so shared noise cancels."""

import dataclasses
import itertools
from typing import Any, NamedTuple

from offjax.data.audit import Audit
from offjax.estimators.problem import Estimate, Problem
from offjax.evaluation.verdict import Evaluation, describe, half_width, judge


class Difference(NamedTuple):
    """How much more `better` is worth than `worse`, with its paired 95% interval."""

    better: str
    worse: str
    value: float
    interval: tuple[float, float] | None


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
            "differences": [difference._asdict() for difference in self.differences],
        }

    def __str__(self) -> str:
        places = [
            f"{place}. {name} is {found}" for place, (name, found) in enumerate(self.evaluations.items(), 1)
        ]
        gaps = [f"{d.better} - {d.worse} = {describe(d.value, d.interval)}" for d in self.differences]
        return "\n".join(places + gaps)


def rank(problem: Problem, estimates: dict[str, Estimate]) -> Ranking:
    found = {name: judge(problem, estimate) for name, estimate in estimates.items()}
    values = {name: e.value for name, e in found.items() if e.value is not None}
    order = sorted(values, key=values.__getitem__, reverse=True)
    differences = []
    for better, worse in itertools.combinations(order, 2):
        gap, width = (
            values[better] - values[worse],
            half_width(estimates[better].values - estimates[worse].values),
        )
        differences.append(
            Difference(better, worse, gap, None if width is None else (gap - width, gap + width))
        )
    return Ranking({name: found[name] for name in order} | found, differences, problem.log.audit)
