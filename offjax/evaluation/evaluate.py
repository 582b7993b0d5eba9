"""`offjax.evaluate`: a policy's value from a log, and whether to believe it."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, overload

import numpy as np
from threadpoolctl import threadpool_limits

from offjax.data.episodes import Ends, Layout
from offjax.data.log import Log, read_log
from offjax.data.readers.columns import ColumnMap
from offjax.data.readers.formats import LogLike
from offjax.errors import InputError, unknown
from offjax.estimators.fitted_q import Features
from offjax.estimators.policies import Policy, Target
from offjax.estimators.problem import Estimate, Problem
from offjax.estimators.selection import Search
from offjax.estimators.table import fit_table, has_discrete_states
from offjax.evaluation.ranking import Ranking, rank
from offjax.evaluation.verdict import MOST, Evaluation, judge

Policies = Mapping[str, Policy] | list[Policy] | tuple[Policy, ...]

BUILT_IN_FEATURES = ("auto", "one-hot", "fourier")
LONGEST_HORIZON = 20_000


@overload
def evaluate(log: LogLike | Log, policy: Policy, gamma: float = ..., **options: Any) -> Evaluation: ...
@overload
def evaluate(log: LogLike | Log, policy: Policies, gamma: float = ..., **options: Any) -> Ranking: ...
def evaluate(  # type: ignore[misc]
    log: LogLike | Log,
    policy: Policy | Policies,
    gamma: float = 0.99,
    *,
    horizon: int | None = None,
    starts: Any = None,
    features: Features | str = "auto",
    ridge: float | None = None,
    columns: ColumnMap | None = None,
    ends: Ends = "auto",
    time_limit: int | None = None,
    layout: Layout = "auto",
    bandit: bool = False,
    seed: int = 0,
) -> Evaluation | Ranking:
    """Estimate the discounted return of `policy` from `starts`, by default each episode's first observation.

    A policy maps a batch of observations to actions or to their probabilities, or is "uniform" or "logged".
    A dict or list of policies gives a `Ranking`. Time limits do not end the return; `horizon` does.
    `features` is "one-hot", "fourier" or a function of (obs, action). `columns`, `ends`, `time_limit`,
    `layout` and `bandit` are those of `read_log`.

    >>> log = {"obs": [0, 0], "action": [0, 1], "reward": [1.0, 3.0], "terminated": [True, True]}
    >>> evaluate(log, "uniform").value
    2.0
    """
    _check(gamma, horizon, features, ridge, seed)
    if not isinstance(log, Log):
        log = read_log(
            log, columns=columns, ends=ends, time_limit=time_limit, layout=layout, bandit=bandit, gamma=gamma
        )
    elif (columns, ends, time_limit, layout, bandit) != (None, "auto", None, "auto", False):
        raise InputError("this log has been read already; give the options for reading it to read_log")
    if horizon is not None and gamma**horizon < 1e-12:
        horizon = None  # too far off to count
    problem = Problem(log, float(gamma), horizon, None if starts is None else _starts(starts, log), seed)
    several = isinstance(policy, Mapping | list | tuple)
    targets = {name: Target(one, log, seed) for name, one in _named(policy).items()}
    # At these sizes BLAS threads gain nothing, and on a busy machine their waiting triples the time.
    with threadpool_limits(1, "blas"):
        estimates = {name: _estimate(problem, target, features, ridge) for name, target in targets.items()}
    return rank(problem, estimates) if several else judge(problem, *estimates.values())


def _check(
    gamma: float, horizon: int | None, features: Features | str, ridge: float | None, seed: int
) -> None:
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be between 0 and 1, but is {gamma}")
    if horizon is not None and not (
        isinstance(horizon, numbers.Integral) and 1 <= horizon <= LONGEST_HORIZON
    ):
        raise InputError(f"the horizon must be a whole number from 1 to {LONGEST_HORIZON}, but is {horizon}")
    if ridge is not None and not 0 <= ridge < np.inf:
        raise InputError(f"the ridge must be 0 or positive, but is {ridge}")
    if seed < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
    if not callable(features) and features not in BUILT_IN_FEATURES:
        raise unknown("features", str(features), BUILT_IN_FEATURES)


def _starts(starts: Any, log: Log) -> np.ndarray:
    given, width = np.atleast_1d(starts), log.obs.shape[1]
    fits = given.shape == log.obs_shape or (given.size and given[0].size == width)
    if given.dtype.kind not in "biuf" or not fits or not np.isfinite(given).all():
        raise InputError(
            f"starts must be finite observations of shape {log.obs_shape}, but have shape {given.shape}"
        )
    given = given.reshape(-1, width)
    same_type = given.astype(log.obs.dtype)
    return same_type if log.obs.dtype.kind == "f" or (same_type == given).all() else given


def _named(policies: Policy | Policies) -> Mapping[str, Policy]:
    if not isinstance(policies, Mapping | list | tuple):
        return {"policy": policies}
    if not policies:
        raise InputError("there is no policy to evaluate")
    if isinstance(policies, Mapping):
        return policies
    names = [one if isinstance(one, str) else getattr(one, "__name__", "policy") for one in policies]
    if len(set(names)) < len(names):
        names = [f"{name} {index}" for index, name in enumerate(names)]
    return dict(zip(names, policies, strict=True))


def _estimate(problem: Problem, target: Target, features: Features | str, ridge: float | None) -> Estimate:
    if target.is_logged and problem.given_starts is not None:
        raise InputError("the logged policy is known only along the log, so it cannot be given starts")
    if callable(features):
        found = Search(problem, target, features, ridge).estimate()
    else:
        found = _built_in(problem, target, features, ridge)
    if callable(features) or ridge:
        found = _witnessed(found, problem, target)
    return _from_logged_returns(problem, found) if target.is_logged else found


def _built_in(problem: Problem, target: Target, features: str, ridge: float | None) -> Estimate:
    log = problem.log
    if features == "one-hot" or (
        features == "auto" and target.levels is not None and has_discrete_states(log)
    ):
        return fit_table(problem, target, ridge or 0.0)
    if problem.gamma == 1 and problem.horizon is None and not log.terminated.any():
        failure = "No logged episode terminates, so at gamma 1 the system is singular. Pass a horizon."
        return Estimate("no fit", np.array([np.nan]), None, np.zeros(len(log.start_obs)), failure=failure)
    return Search(problem, target, None, ridge).estimate()


def _witnessed(own: Estimate, problem: Problem, target: Target) -> Estimate:
    """A fit with poor features or too large a ridge solves its own equations, so only another exposes it."""
    if own.failure or own.uncovered > MOST or not problem.allows(own.values[0]):
        return own
    witness = _built_in(problem, target, "auto", None)
    if witness.failure or witness.uncovered > MOST or not problem.allows(witness.values[0]):
        doubt = (
            "The log's coverage is too poor for the built-in features to give a value, so this one is right "
            "only if your features can express the true Q. Log episodes of the target to check it."
        )
        return dataclasses.replace(own, doubts=(*own.doubts, doubt))
    gap = max(own.disagreement, witness.disagreement, float(abs(own.values[0] - witness.values[0])))
    return dataclasses.replace(
        own, disagreement=gap, uncovered=max(own.uncovered, witness.uncovered), shifted=witness.shifted
    )


def _from_logged_returns(problem: Problem, fit: Estimate) -> Estimate:
    """The logged policy's returns were observed. The fit supplies only what follows a time limit."""
    log, gamma = problem.log, problem.gamma
    within = log.step < (problem.horizon or np.inf)
    returns = np.bincount(log.episode, log.reward * gamma**log.step * within)
    length = log.step[log.last] + 1
    unseen = gamma**length * ~log.terminated[log.last]
    if problem.horizon is not None:
        unseen *= problem.discounted_steps(length) / problem.discounted_steps()
    if unseen.any():
        returns += unseen * np.clip(fit.final_values, *problem.bounds)
    return dataclasses.replace(
        fit,
        method="the logged returns"
        + (f", continued past time limits by {fit.method}" if unseen.any() else ""),
        values=np.array(
            [np.average(returns, weights=problem.start_weights(subset)) for subset in problem.subsets]
        ),
        uncovered=min(fit.uncovered, float(unseen.mean())),
        disagreement=min(fit.disagreement, unseen.mean() * np.ptp(problem.bounds)) if unseen.any() else 0.0,
        failure=fit.failure if unseen.any() else None,
    )
