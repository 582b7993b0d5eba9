"""Whether to believe an estimate, and why, in plain words."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from offjax.estimators.problem import MIN_EPISODES, Problem
from offjax.evaluation.choice import Choice, SecondOpinion, fault, missing_coverage, second_opinion
from offjax.evaluation.result import Verdict
from offjax.evaluation.tolerance import Tolerance

TRUSTED_EPISODES = 10
NOTABLE_UNCOVERED = 5e-4


class Judgement(NamedTuple):
    verdict: Verdict
    reasons: list[str]
    error: float = math.inf  # the half-width of the interval
    disagreement: float = 0.0
    allowed: float | None = None


def judge(problem: Problem, choice: Choice, tolerance: Tolerance) -> Judgement:
    """`ok` needs an interval within the tolerance, and an independent estimate that falls within it too."""
    estimate = choice.estimate
    if reason := fault(problem, estimate):
        return Judgement("unusable", [reason, *standing_doubts(problem, choice)])
    allowed = tolerance.at(estimate.value) + 1e-9 * float(abs(problem.log.reward).max())
    second = None if estimate.exact else second_opinion(problem, choice.estimates, choice.name)
    error, gap = (max(estimate.error, second.reach), second.distance) if second else (estimate.error, 0.0)
    doubts = list(standing_doubts(problem, choice))
    if len(problem.log.start_obs) >= TRUSTED_EPISODES:
        if estimate.error > allowed:
            doubts.insert(0, _too_wide(choice, tolerance))
        if not estimate.exact and (second is None or second.reach > allowed):
            doubts.append(_unconfirmed(second))
    if doubts:
        return Judgement("doubtful", doubts, error, gap, allowed)
    confirmed = f" The estimate by {second.name} confirms it." if second else ""
    reasons = [f"The log covers the target's path, and the interval is within {tolerance}.{confirmed}"]
    uncovered, at_stake, _ = estimate.coverage
    if uncovered >= NOTABLE_UNCOVERED:
        reasons.append(
            f"The interval allows {at_stake:.3g} for missing coverage of {uncovered:.1%} of the paths."
        )
    return Judgement("ok", reasons, error, gap, allowed)


def standing_doubts(problem: Problem, choice: Choice) -> Iterator[str]:
    """Those that no tolerance settles."""
    if (episodes := len(problem.log.start_obs)) < TRUSTED_EPISODES:
        yield (
            f"Too few episodes ({episodes}) to judge the sampling noise: an interval needs "
            f"{MIN_EPISODES}, and a reliable one {TRUSTED_EPISODES}. Log more episodes."
        )
    yield from choice.estimate.doubts + choice.doubts
    for guess in problem.log.audit.guesses:
        settled = guess.about_starts and problem.given_starts is not None
        if guess.matters(problem.gamma, problem.horizon) and not settled:
            yield f"{guess.text[0].upper()}{guess.text[1:]}."


def _too_wide(choice: Choice, tolerance: Tolerance) -> str:
    """Name the largest part of the interval."""
    estimate = choice.estimate
    if other := choice.refuted_by.get(choice.name):
        return (
            f"The estimate by {other} assumes less and gives {choice.estimates[other].value:.5g}, which "
            "noise cannot explain. Try other features, a smaller ridge, or the default method."
        )
    if not np.isfinite(estimate.values).all():
        return "The fit fails when a few episodes are left out. Try a larger ridge, or more episodes."
    if estimate.coverage.at_stake > max(estimate.noise, estimate.fit_error):
        return missing_coverage(estimate)
    if estimate.noise >= estimate.fit_error:
        return (
            f"The interval of +/-{estimate.error:.3g} is wider than {tolerance}, mostly from sampling noise. "
            "Log more episodes, above all of the target, or pass a tolerance that suits the task."
        )
    return (
        f"The interval of +/-{estimate.error:.3g} is wider than {tolerance}, mostly because fits that are "
        "equally good disagree. Log episodes of the target, or of a policy nearer to it."
    )


def _unconfirmed(second: SecondOpinion | None) -> str:
    advice = "Log episodes of the target to check it."
    if second is None:
        return f"No independent estimator can be trusted here, so nothing confirms this value. {advice}"
    return (
        f"No independent estimate confirms it: the nearest, by {second.name}, is {second.distance:.3g} away "
        f"and itself uncertain by +/-{second.error:.3g}. {advice}"
    )
