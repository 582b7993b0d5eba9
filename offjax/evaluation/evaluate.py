"""`offjax.evaluate`: a policy's value from a log, and whether to believe it."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping
from typing import Any, overload

import numpy as np
from threadpoolctl import threadpool_limits

from offjax.data.episodes import Ends, Layout
from offjax.data.log import Log, read_log, scored_among
from offjax.data.readers.columns import ColumnMap
from offjax.data.readers.formats import LogLike
from offjax.errors import InputError, unknown
from offjax.estimators.problem import Estimate, Problem
from offjax.estimators.registry import ESTIMATORS
from offjax.estimators.target import Target, target_of
from offjax.evaluation.ranking import Ranking, rank
from offjax.evaluation.verdict import MAX_UNCOVERED, Evaluation, judge
from offjax.features.feature_map import Features
from offjax.features.given import given_on
from offjax.policy import PolicyLike

Policies = Mapping[str, PolicyLike] | list[PolicyLike] | tuple[PolicyLike, ...]

BUILT_IN_FEATURES = ("auto", "one-hot", "fourier")
MAX_HORIZON = 20_000
MAX_FEATURES = 2048


@overload
def evaluate(log: LogLike | Log, policy: PolicyLike, gamma: float = ..., **options: Any) -> Evaluation: ...
@overload
def evaluate(log: LogLike | Log, policy: Policies, gamma: float = ..., **options: Any) -> Ranking: ...
def evaluate(  # type: ignore[misc]
    log: LogLike | Log,
    policy: PolicyLike | Policies,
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
            log,
            columns=columns,
            ends=ends,
            time_limit=time_limit,
            layout=layout,
            bandit=bandit,
            targets=scored_among(_named(policy).values()),
            gamma=gamma,
        )
    elif (columns, ends, time_limit, layout, bandit) != (None, "auto", None, "auto", False):
        raise InputError("this log has been read already; give the options for reading it to read_log")
    if horizon is not None and gamma**horizon < 1e-12:
        horizon = None  # too far off to count
    if callable(features):
        features = _own_features(log, features)
    starts = None if starts is None else _starts(starts, log)
    problem = Problem(log, float(gamma), horizon, starts, seed, features, ridge)
    several = isinstance(policy, Mapping | list | tuple)
    targets = {name: target_of(problem, one) for name, one in _named(policy).items()}
    # At these sizes BLAS threads gain nothing, and on a busy machine their waiting triples the time.
    with threadpool_limits(1, "blas"):
        estimates = {name: _estimate(problem, target) for name, target in targets.items()}
    return rank(problem, estimates) if several else judge(problem, *estimates.values())


def _check(
    gamma: float, horizon: int | None, features: Features | str, ridge: float | None, seed: int
) -> None:
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be between 0 and 1, but is {gamma}")
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 1 <= horizon <= MAX_HORIZON):
        raise InputError(f"the horizon must be a whole number from 1 to {MAX_HORIZON}, but is {horizon}")
    if ridge is not None and not 0 <= ridge < np.inf:
        raise InputError(f"the ridge must be 0 or positive, but is {ridge}")
    if seed < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
    if not callable(features) and features not in BUILT_IN_FEATURES:
        raise unknown("features", str(features), BUILT_IN_FEATURES)


def _own_features(log: Log, function: Features) -> Features:
    given = given_on(log, function)
    if given.size > MAX_FEATURES:
        raise InputError(f"the feature function may give {MAX_FEATURES} features, but gives {given.size}")
    return functools.partial(given.apply, ())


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


def _named(policies: PolicyLike | Policies) -> Mapping[str, PolicyLike]:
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


def _estimate(problem: Problem, target: Target) -> Estimate:
    found = _first(problem, target)
    if callable(problem.features) or problem.ridge:
        found = _cross_checked(found, problem, target)
    return _from_logged_returns(problem, found) if target.policy is None else found


def _first(problem: Problem, target: Target) -> Estimate:
    return next(filter(None, (estimator(problem, target) for estimator in ESTIMATORS.values())))


def _cross_checked(own: Estimate, problem: Problem, target: Target) -> Estimate:
    """A fit with poor features or too large a ridge solves its own equations, so only another exposes it."""
    if own.failure or own.uncovered > MAX_UNCOVERED or not problem.allows(own.values[0]):
        return own
    check = _first(dataclasses.replace(problem, features="auto", ridge=None), target)
    if check.failure or check.uncovered > MAX_UNCOVERED or not problem.allows(check.values[0]):
        doubt = (
            "The log's coverage is too poor for the built-in features to give a value, so this one is right "
            "only if your features can express the true Q. Log episodes of the target to check it."
        )
        return dataclasses.replace(own, doubts=(*own.doubts, doubt))
    gap = max(own.disagreement, check.disagreement, float(abs(own.values[0] - check.values[0])))
    return dataclasses.replace(
        own, disagreement=gap, uncovered=max(own.uncovered, check.uncovered), shifted=check.shifted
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
