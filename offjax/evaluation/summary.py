"""A choice of estimate and its verdict, put in the terms of the user's log."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from offjax.data.log import Log
from offjax.estimators.estimate import Estimate, Gap
from offjax.estimators.fitted_q import FittedQ
from offjax.estimators.problem import Problem
from offjax.evaluation.choice import Choice, fault
from offjax.evaluation.result import Departure, Evaluation, Interval, Opinion
from offjax.evaluation.tolerance import Tolerance
from offjax.evaluation.verdict import judge

SHOWN_COLUMNS = 6


def summarise(problem: Problem, choice: Choice, tolerance: Tolerance) -> Evaluation:
    judgement, estimate = judge(problem, choice, tolerance), choice.estimate
    value, interval = _bounded(problem, estimate, judgement.error)
    gaps = next(filter(None, (one.coverage.gaps for one in (estimate, *choice.estimates.values()))), ())
    return Evaluation(
        value=value,
        interval=interval,
        verdict=judgement.verdict,
        reasons=judgement.reasons,
        method=choice.name,
        uncovered=estimate.coverage.uncovered,
        disagreement=judgement.disagreement,
        tolerance=judgement.allowed,
        estimates={name: _opinion(problem, choice, name) for name in choice.estimates},
        departures=[Departure(_where(problem.log, gap), gap.share) for gap in gaps],
        audit=problem.log.audit,
        q=None if value is None else _fitted_q(problem.log, choice, value),
    )


def _bounded(problem: Problem, estimate: Estimate, error: float) -> tuple[float | None, Interval | None]:
    if fault(problem, estimate):
        return None, None
    low, value, high = np.clip(estimate.value + np.array([-error, 0, error]), *problem.bounds).tolist()
    return value, (low, high) if math.isfinite(error) else None


def _opinion(problem: Problem, choice: Choice, name: str) -> Opinion:
    estimate = choice.estimates[name]
    refuted = f"The estimate by {choice.refuted_by[name]} refutes it." if name in choice.refuted_by else None
    remark = fault(problem, estimate) or next(iter(estimate.doubts), refuted)
    value, interval = _bounded(problem, estimate, estimate.error)
    return Opinion(value, interval, estimate.description, estimate.coverage.uncovered, remark)


def _fitted_q(log: Log, choice: Choice, value: float) -> FittedQ | None:
    """An estimator with no Q of its own borrows the first, shifted to agree with its value."""
    # Q needs the log's coding but not its rows, unless some of their columns are a target's answers.
    rows = ("obs", "action", "reward", "next_obs", "terminated", "episode")
    blank: dict[str, Any] = {name: getattr(log, name)[:1].copy() for name in rows} | {"propensity": None}
    coded = functools.partial(_coded, log if log.targets else dataclasses.replace(log, **blank))
    for estimate in (choice.estimate, *choice.estimates.values()):
        if estimate.q is not None and estimate.start_q is not None:
            return FittedQ(estimate.q, value, estimate.start_q, log.obs[0].size + log.action[0].size, coded)
    return None


def _coded(log: Log, obs: Any, action: Any) -> tuple[np.ndarray, np.ndarray]:
    return log.coded_obs(obs), np.atleast_1d(log.coded_actions(action))


def _where(log: Log, gap: Gap) -> str:
    names = log.obs_names or tuple(f"obs[{place}]" for place in range(len(gap.obs)))
    if gap.column is not None:
        logged = log.obs[:, gap.column]
        return (
            f"far from any logged row, most of all in {names[gap.column]}: at {gap.obs[gap.column]:.4g}, "
            f"where the whole log spans {logged.min():.4g} to {logged.max():.4g}"
        )
    state = ", ".join(
        f"{name} = {value:g}" for name, value in zip(names[:SHOWN_COLUMNS], gap.obs, strict=False)
    )
    state += ", ..." if len(names) > SHOWN_COLUMNS else ""
    if gap.action is None:
        return f"an action that was never logged at {state}"
    return (
        f"the action {np.asarray(log.shown_actions(gap.action[None]))[0]}, which was not logged near {state}"
    )
