"""What `evaluate` returns for one policy."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

from offjax.data.audit import Audit
from offjax.estimators.fitted_q import FittedQ
from offjax.evaluation.page import render

Verdict = Literal["ok", "doubtful", "unusable"]
Interval = tuple[float, float]


class Opinion(NamedTuple):
    """One estimator's answer."""

    value: float | None
    interval: Interval | None
    description: str
    uncovered: float
    remark: str | None  # why it has no value, or why to distrust it


class Departure(NamedTuple):
    """A place where the target leaves the log, and the discounted share of its paths that do so there."""

    where: str
    share: float


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A policy's value, or None when `unusable`.

    The 95% interval covers sampling noise, the error of the fit, and what missing coverage puts at stake.
    """

    value: float | None
    interval: Interval | None
    verdict: Verdict
    reasons: list[str]
    method: str  # the estimator that gave the value
    uncovered: float  # the discounted share of the target's paths that leave the log
    disagreement: float  # the distance to the estimate that best confirms this one
    tolerance: float | None  # the error that an `ok` may have, in the reward's units
    estimates: dict[str, Opinion] = dataclasses.field(repr=False)
    departures: list[Departure] = dataclasses.field(repr=False)
    audit: Audit = dataclasses.field(repr=False)
    q: FittedQ | None = dataclasses.field(repr=False)

    @property
    def candidates(self) -> tuple[dict[str, Any], ...]:
        """`estimates` as a list of plain records."""
        return tuple({"method": name} | one._asdict() for name, one in self.estimates.items())

    def to_dict(self) -> dict[str, Any]:
        """Everything but Q, as JSON can hold it."""
        fields = {name: value for name, value in vars(self).items() if name != "q"}
        return plain(fields | {"audit": dataclasses.asdict(self.audit)})

    def to_html(self, name: str = "The policy") -> str:
        """One page for a colleague."""
        return render({name: self})

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {describe(self.value, self.interval)}"]
        lines += [
            f"  by {self.estimates[self.method].description}",
            *(f"  - {reason}" for reason in self.reasons),
        ]
        if len(self.estimates) > 1:
            width = max(map(len, self.estimates))
            lines += [f"  {name:{width}}  {describe(*one[:2])}" for name, one in self.estimates.items()]
        return "\n".join(lines)


def describe(value: float | None, interval: Interval | None) -> str:
    if value is None:
        return "no value"
    return f"{value:.5g}" + (f" (95% interval {interval[0]:.5g} to {interval[1]:.5g})" if interval else "")


def plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
