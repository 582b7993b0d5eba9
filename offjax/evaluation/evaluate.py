"""`offjax.evaluate`: a policy's value from a log, and whether to believe it."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, overload

import numpy as np
from threadpoolctl import threadpool_limits

from offjax.data.episodes import Ends, Layout
from offjax.data.log import Log, read_log, scored_among
from offjax.data.readers.columns import ColumnMap
from offjax.data.readers.formats import LogLike
from offjax.errors import InputError, unknown
from offjax.estimators.own import own_fit
from offjax.estimators.problem import Problem
from offjax.estimators.registry import ESTIMATORS
from offjax.estimators.target import Target, target_of
from offjax.evaluation.choice import OWN, Choice, choose
from offjax.evaluation.ranking import Ranking, rank
from offjax.evaluation.result import Evaluation
from offjax.evaluation.summary import summarise
from offjax.evaluation.tolerance import parse_tolerance
from offjax.features.feature_map import Features
from offjax.features.given import given_on
from offjax.policy import PolicyLike

Policies = Mapping[str, PolicyLike] | list[PolicyLike] | tuple[PolicyLike, ...]

BUILT_IN_FEATURES = ("auto", "one-hot", "fourier")
FEATURES_OF = {"table": "one-hot", "linear": "fourier"}  # these methods can be forced on any log
MAX_RETURN_STEPS = 20_000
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
    method: str = "auto",
    tolerance: float | str = "5%",
    features: Features | str = "auto",
    ridge: float | None = None,
    columns: ColumnMap | None = None,
    ends: Ends = "auto",
    time_limit: int | None = None,
    layout: Layout = "auto",
    bandit: bool = False,
    seed: int = 0,
    progress: Callable[[str], None] = lambda stage: None,
) -> Evaluation | Ranking:
    """Estimate the discounted return of `policy` from `starts`, by default each episode's first observation.

    A policy maps a batch of observations to actions or to their probabilities, or is "uniform" or "logged".
    A dict or list of policies gives a `Ranking`. Time limits do not end the return; `horizon` does.
    `method` forces an estimator, and `tolerance` is the error that an `ok` may have: a number, or a share
    such as "5%". `progress` is called with the name of each slow stage.
    `features` is "one-hot", "fourier" or a function of (obs, action). `columns`, `ends`, `time_limit`,
    `layout` and `bandit` are those of `read_log`.

    >>> log = {"obs": [0, 0], "action": [0, 1], "reward": [1.0, 3.0], "terminated": [True, True]}
    >>> evaluate(log, "uniform").value
    2.0
    """
    _check(gamma, horizon, features, ridge, seed)
    _check_method(method, features, ridge)
    allowed = parse_tolerance(tolerance)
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
    problem = Problem(log, float(gamma), horizon, starts, seed, progress)
    targets = {name: target_of(problem, one) for name, one in _named(policy).items()}
    # At these sizes BLAS threads gain nothing, and on a busy machine their waiting triples the time.
    with threadpool_limits(1, "blas"):
        choices = {name: _choose(target, method, features, ridge) for name, target in targets.items()}
    if isinstance(policy, Mapping | list | tuple):
        return rank(problem, choices, allowed)
    return summarise(problem, choices["policy"], allowed)


def _check_method(method: str, features: Features | str, ridge: float | None) -> None:
    if method != "auto" and method not in ESTIMATORS:
        raise unknown("method", str(method), ("auto", *ESTIMATORS))
    if method not in ("auto", *FEATURES_OF) and (features != "auto" or ridge is not None):
        raise InputError(
            f"features and ridge name a linear fit, so they cannot go with the method {method!r}"
        )


def _check(
    gamma: float, horizon: int | None, features: Features | str, ridge: float | None, seed: int
) -> None:
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be between 0 and 1, but is {gamma}")
    if horizon is not None and not (
        isinstance(horizon, numbers.Integral) and 1 <= horizon <= MAX_RETURN_STEPS
    ):
        raise InputError(f"the horizon must be a whole number from 1 to {MAX_RETURN_STEPS}, but is {horizon}")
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
    try:
        given = log.coded_obs(starts)
    except InputError as error:
        raise InputError(f"starts must be observations like the log's: {error}") from error
    if given.dtype.kind not in "biuf" or not np.isfinite(given).all():
        raise InputError("starts must be observations like the log's, with finite numbers")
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


def _choose(target: Target, method: str, features: Features | str, ridge: float | None) -> Choice:
    """Every estimator that applies is run, whichever gives the value, since the verdict needs them."""
    problem = target.problem
    found = {name: estimator(problem, target) for name, estimator in ESTIMATORS.items()}
    estimates = {name: estimate for name, estimate in found.items() if estimate is not None}
    if features != "auto" or ridge is not None:
        method, estimates[OWN] = OWN, own_fit(target, features, ridge)
    elif method == "auto" and target.policy is None:
        method = "returns"
    elif method in FEATURES_OF and method not in estimates:
        estimates[method] = own_fit(target, FEATURES_OF[method], None)
    if method != "auto" and method not in estimates:
        raise InputError(f"the method {method!r} does not apply here; those that do: {', '.join(estimates)}")
    return choose(problem, estimates, None if method == "auto" else method)._replace(doubts=target.doubts)
