"""Whether to believe an estimate, and why, in plain words."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from offjax.data.audit import Audit
from offjax.estimators.fitted_q import FittedQ
from offjax.estimators.problem import MIN_EPISODES, TOLERANCE, Estimate, Problem
from offjax.linear.intervals import interval_from

Verdict = Literal["ok", "doubtful", "unusable"]
VERDICTS: tuple[Verdict, ...] = ("ok", "doubtful", "unusable")

NEGLIGIBLE_UNCOVERED, MAX_UNCOVERED = 0.02, 0.5  # of the target's path
TRUSTED_EPISODES = 10
SHARED_BIAS = 2.5  # fits on the same shifted rows err by up to this multiple of their spread


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A policy's value, or None when `unusable`. The 95% interval covers sampling noise only."""

    value: float | None
    interval: tuple[float, float] | None
    verdict: Verdict
    reasons: list[str]
    method: str
    uncovered: float  # share of the target's path that the log does not cover
    disagreement: float  # distance to the farthest fit that is about as good
    audit: Audit = dataclasses.field(repr=False)
    q: FittedQ | None = dataclasses.field(repr=False)
    candidates: tuple[dict[str, Any], ...] = dataclasses.field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but Q, as JSON can hold it."""
        fields = {name: value for name, value in vars(self).items() if name != "q"}
        return _finite(fields | {"audit": dataclasses.asdict(self.audit)})

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {describe(self.value, self.interval)}", f"  by {self.method}"]
        return "\n".join(lines + [f"  - {reason}" for reason in self.reasons])


def describe(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None:
        return "no value"
    return f"{value:.5g}" + (f" (95% interval {interval[0]:.5g} to {interval[1]:.5g})" if interval else "")


def half_width(values: np.ndarray) -> float | None:
    """Of the jackknife interval, from the value on the whole log followed by its replicates."""
    if len(values) < 3 or not np.isfinite(values).all():
        return None
    return float(interval_from(values[0], values[1:]).high - values[0])  # type: ignore[arg-type]


def judge(problem: Problem, estimate: Estimate) -> Evaluation:
    width = half_width(estimate.values)
    findings = list(_faults(problem, estimate))
    value = interval = None
    if any(verdict == "unusable" for verdict, _ in findings):
        findings += [("doubtful", doubt) for doubt in _standing_doubts(problem, estimate)]
    else:
        value = float(np.clip(estimate.values[0], *problem.bounds))
        if width is not None:
            interval = max(value - width, problem.bounds[0]), min(value + width, problem.bounds[1])
        findings += [("doubtful", doubt) for doubt in _doubts(problem, estimate, value, width)]
    findings.sort(key=lambda finding: -VERDICTS.index(finding[0]))
    verdict = findings[0][0] if findings else "ok"
    if verdict == "ok":
        findings.insert(
            0, ("ok", "The log covers the target's path, and the fit's noise and spread are small.")
        )
    return Evaluation(
        value=value,
        interval=interval,
        verdict=verdict,
        reasons=[reason for _, reason in findings],
        method=estimate.method,
        uncovered=estimate.uncovered,
        disagreement=estimate.disagreement,
        audit=problem.log.audit,
        q=None if value is None else estimate.q,
        candidates=estimate.candidates,
    )


def _faults(problem: Problem, estimate: Estimate) -> Iterator[tuple[Verdict, str]]:
    if estimate.failure:
        yield "unusable", estimate.failure
        return
    if (share := estimate.uncovered) >= 5e-4:
        text = f"coverage: {share:.1%} of the target's path falls on states or actions that the log lacks"
        if share <= NEGLIGIBLE_UNCOVERED:
            yield "ok", f"A sliver of missing {text}."
        else:
            advice = "Log episodes of the target, or of a policy nearer to it."
            yield "unusable" if share > MAX_UNCOVERED else "doubtful", f"Poor {text}. {advice}"
    if share <= MAX_UNCOVERED and not problem.allows(estimate.values[0]):
        low, high = problem.bounds
        yield (
            "unusable",
            f"The fit gives {estimate.values[0]:.4g}, which is impossible: the logged rewards allow only "
            f"{low:.4g} to {high:.4g}. Try other features, a larger ridge, or more of the target's own data.",
        )


def _doubts(problem: Problem, estimate: Estimate, value: float, width: float | None) -> Iterator[str]:
    allowed = TOLERANCE * abs(value) + 1e-9 * abs(problem.log.reward).max()
    if (episodes := len(problem.log.start_obs)) < TRUSTED_EPISODES:
        yield (
            f"Too few episodes ({episodes}) to judge the sampling noise: an interval needs "
            f"{MIN_EPISODES}, and a reliable one {TRUSTED_EPISODES}. Log more episodes."
        )
    elif width is None:
        yield "The fit fails when a few episodes are left out. Try a larger ridge, or more episodes."
    elif width > allowed:
        yield (
            f"Sampling noise of +/-{width:.3g} is more than {TOLERANCE:.0%} of the value. "
            "Log more episodes, above all of the target."
        )
    # Bias and one standard error must fit within the tolerance together.
    bias = estimate.disagreement * (SHARED_BIAS if estimate.shifted else 1)
    if bias > allowed - min(width or 0, allowed) / 2:
        shared = ", and with few episodes that follow the target they may all err alike" * estimate.shifted
        yield (
            f"Fits that are about as good differ from this one by up to {estimate.disagreement:.3g}{shared}. "
            "Try features that suit the task, a ridge left to be chosen, or more of the target's own data."
        )
    yield from _standing_doubts(problem, estimate)


def _standing_doubts(problem: Problem, estimate: Estimate) -> Iterator[str]:
    yield from estimate.doubts
    for guess in problem.log.audit.guesses:
        settled = guess.about_starts and problem.given_starts is not None
        if guess.matters(problem.gamma, problem.horizon) and not settled:
            yield f"{guess.text[0].upper()}{guess.text[1:]}."


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
