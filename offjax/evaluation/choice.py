"""The estimates of one policy, held against each other: which gives the value, and which confirms it."""

import dataclasses
import math
from collections.abc import Collection
from typing import NamedTuple

from offjax.estimators.estimate import BEYOND_CHANCE, Estimate, half_width
from offjax.estimators.problem import Problem

OWN = "own"  # the name of the fit on a user's features or ridge
MAX_UNCOVERED = 0.5


class SecondOpinion(NamedTuple):
    name: str
    distance: float
    error: float

    @property
    def reach(self) -> float:
        """It confirms a value only as far as it is itself precise: to one standard error."""
        return self.distance + self.error / 2


class Choice(NamedTuple):
    name: str
    estimates: dict[str, Estimate]  # each widened by what the others show
    refuted_by: dict[str, str]
    doubts: tuple[str, ...] = ()  # about the policy, whichever estimator is used

    @property
    def estimate(self) -> Estimate:
        return self.estimates[self.name]


def fault(problem: Problem, estimate: Estimate) -> str | None:
    """Why an estimate has no usable value."""
    if estimate.failure:
        return estimate.failure
    if estimate.coverage.uncovered > MAX_UNCOVERED:
        return missing_coverage(estimate)
    if not problem.allows(estimate.value):
        low, high = problem.bounds
        return (
            f"The fit gives {estimate.value:.4g}, which is impossible: the logged rewards allow only "
            f"{low:.4g} to {high:.4g}. Try other features, a larger ridge, or more of the target's own data."
        )
    return None


def missing_coverage(estimate: Estimate) -> str:
    uncovered, at_stake, _ = estimate.coverage
    return (
        f"Poor coverage: {uncovered:.1%} of the target's paths reach states or actions that the log lacks, "
        f"which could move the value by {at_stake:.3g}. Log episodes of the target, or of a policy near it."
    )


def choose(problem: Problem, estimates: dict[str, Estimate], forced: str | None) -> Choice:
    """`estimates` run from the fewest assumptions to the most."""
    checked: dict[str, Estimate] = {}
    refuted_by = {}
    for name, estimate in estimates.items():
        # What one estimator finds missing from the log is missing for those that assume more, too.
        if name != OWN and not estimate.exact:
            found = (one.coverage for one in (estimate, *checked.values()) if not one.exact)
            estimate = dataclasses.replace(estimate, coverage=max(found, key=lambda one: one.uncovered))
        for other, earlier in checked.items():
            if not fault(problem, earlier) and not estimate.failure and _refutes(earlier, estimate):
                refuted_by[name] = other
                bias = abs(estimate.value - earlier.value) + earlier.error
                estimate = dataclasses.replace(estimate, fit_error=max(estimate.fit_error, bias))
                break
        checked[name] = estimate
    return Choice(forced or _best(problem, checked, refuted_by), checked, refuted_by)


def _refutes(earlier: Estimate, later: Estimate) -> bool:
    """Both rest on the same episodes, so much of their noise cancels."""
    noise = max(half_width(earlier.values - later.values), earlier.rare_error)
    allowed = (
        BEYOND_CHANCE * math.hypot(noise, earlier.fit_error, later.fit_error) + earlier.coverage.at_stake
    )
    return abs(earlier.value - later.value) > allowed + later.coverage.at_stake + 1e-9 * abs(later.value)


def _best(problem: Problem, estimates: dict[str, Estimate], refuted: Collection[str]) -> str:
    usable = [name for name, one in estimates.items() if not fault(problem, one)]
    if not usable:
        return min(estimates, key=lambda name: bool(estimates[name].failure))
    trusted = [name for name in usable if not (estimates[name].doubts or name in refuted)] or usable
    if exact := [name for name in trusted if estimates[name].exact]:
        return exact[0]
    # For one decision the doubly robust estimate is efficient. Any narrower one is so only by assumption.
    if problem.one_step and math.isfinite(estimates[trusted[0]].error):
        return trusted[0]
    return min(trusted, key=lambda name: (confirmed_error(problem, estimates, name), estimates[name].error))


def independent(problem: Problem, estimates: dict[str, Estimate], name: str) -> dict[str, Estimate]:
    """The other estimates that could confirm the named one."""
    return {
        other: one
        for other, one in estimates.items()
        if other != name
        and not (one.linear and estimates[name].linear)
        and not (fault(problem, one) or one.doubts)
    }


def second_opinion(problem: Problem, estimates: dict[str, Estimate], name: str) -> SecondOpinion | None:
    """The independent estimate that confirms the named one most closely."""
    value = estimates[name].value
    seconds = (
        SecondOpinion(other, abs(one.value - value), one.error)
        for other, one in independent(problem, estimates, name).items()
    )
    return min(seconds, key=lambda second: second.reach, default=None)


def confirmed_error(problem: Problem, estimates: dict[str, Estimate], name: str) -> float:
    second = second_opinion(problem, estimates, name)
    return math.inf if second is None else max(estimates[name].error, second.reach)
