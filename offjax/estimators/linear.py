"""LSTD, or with a horizon FQI, on real rows weighted towards the target's path."""

import functools
from typing import NamedTuple

import numpy as np

from offjax.estimators.baselines import baseline_from
from offjax.estimators.clock import is_timed
from offjax.estimators.counted import is_countable
from offjax.estimators.estimate import Coverage, Estimate, failed, stake
from offjax.estimators.model.estimators import simulate
from offjax.estimators.problem import Problem, once
from offjax.estimators.q_functions import FourierFeatures, LinearQ, mean_at_starts
from offjax.estimators.regression import Regression, Sample, in_batches
from offjax.estimators.row_weights import path_weights, thinned
from offjax.estimators.span import unspanned
from offjax.estimators.target import Target
from offjax.features.feature_map import Features, FitInputs
from offjax.features.fourier import FourierMap
from offjax.features.reducer import logged_transitions, padded_batches
from offjax.linear.diagnostics import diagnose
from offjax.linear.estimators import Status
from offjax.linear.moments import Moments
from offjax.policy import uniform_policy

BANDWIDTHS = (0.6, 1.2, 2.4)
WAVES = 256
RIDGE = 1e-5
RIDGES_FOR_ANY_SCALE = (1e-4, 1e-7, 0.0)
MAX_ACTIONS = 256  # by default, since each takes a column
FITTED_ROWS = 20_000
PROBED_ROWS = 4_000
MAX_STARTS = 16_384  # for the built-in features

FAILURES = {
    Status.DIVERGED: "FQI diverged over the horizon. Try a larger ridge, or more of the target's own data.",
    Status.SINGULAR: "The system is singular: the log does not determine a value on these features. "
    "Try a positive ridge, a horizon or a smaller gamma.",
    Status.NOT_FINITE: "The features are so large that their sums overflow. Scale them down.",
}


class Trial(NamedTuple):
    regression: Regression
    name: str
    ridge: float


def linear(problem: Problem, target: Target) -> Estimate | None:
    """Only one of several opinions, unless nothing else applies."""
    unsuited = is_timed(problem, target.discrete) or (target.discrete and target.actions.n > MAX_ACTIONS)
    if is_countable(target) or (unsuited and simulate(target)):
        return None
    return fit_fourier(target, None)


@once
def fit_fourier(target: Target, ridge: float | None) -> Estimate:
    problem, actions = target.problem, target.actions
    if problem.gamma == 1 and problem.horizon is None and not problem.log.terminated.any():
        return failed(
            "no fit", "No logged episode terminates, so at gamma 1 the system is singular. Pass a horizon."
        )
    weight, rng = path_weights(target), problem.rng("fourier")
    typical = logged_transitions(problem.log).at(
        rng.choice(len(weight), PROBED_ROWS, p=weight / weight.sum())
    )
    trials = []
    for bandwidth in BANDWIDTHS:
        fourier = FourierMap(actions, typical.obs.shape[1], WAVES, bandwidth**-2, linear=True)
        params = fourier.fit(rng, FitInputs(typical, target.policy or uniform_policy(actions), None))
        regression = Regression(target, FourierFeatures(params, actions.levels))
        name = f"Fourier features of bandwidth {bandwidth:g}"
        trials.append(Trial(regression, name, RIDGE if ridge is None else ridge))
    return _middle_fit(trials, thinned(problem, weight, FITTED_ROWS))


def fit_given(target: Target, features: Features, ridge: float | None) -> Estimate:
    """With a ridge too, the user has named an estimator in full, and the rows are not weighted."""
    rows, regression = np.arange(len(target.problem.log.reward)), Regression(target, features)
    ridges = RIDGES_FOR_ANY_SCALE if ridge is None else (ridge,)
    sample = Sample(rows, path_weights(target) if ridge is None else np.ones(len(rows)))
    return _middle_fit([Trial(regression, "your features", one) for one in ridges], sample)


def _middle_fit(trials: list[Trial], sample: Sample) -> Estimate:
    """The trial with the middle value. Its distance from the others measures the error of the fit."""
    problem = trials[0].regression.target.problem
    problem.announce("fitting linear features")
    sums = {
        one: (one.moments(sample), _start_features(one)) for one in {trial.regression for trial in trials}
    }

    def value(trial: Trial) -> float:
        m, starts = sums[trial.regression]
        theta, status = trial.regression.solve(m, trial.ridge)
        return np.nan if status else float(starts[0] @ theta)

    values = np.array([value(trial) for trial in trials])
    possible = [place for place in np.argsort(values) if problem.allows(values[place])] or [0]
    middle = possible[(len(possible) - 1) // 2]
    spread = float(np.nan_to_num(abs(values - values[middle]), nan=np.inf).max())
    return _estimate(trials[middle], sample, *sums[trials[middle].regression], spread)


def _estimate(trial: Trial, sample: Sample, whole: Moments, starts: np.ndarray, spread: float) -> Estimate:
    regression, name, ridge = trial
    target, problem = regression.target, regression.target.problem
    description = f"{'FQI' if problem.horizon else 'LSTD'} on {name}, ridge {ridge:g}"
    theta, status = regression.solve(whole, ridge)
    if status:
        return failed(description, FAILURES[status])
    thetas = [theta]
    for block in range(len(problem.subsets) - 1):
        own = problem.block[sample.rows] == block
        rest = whole + -1.0 * regression.moments(Sample(sample.rows[own], sample.weight[own]))
        thetas.append(regression.solve(rest, ridge)[0])
    held_out = np.nan_to_num(np.stack(thetas[1:] or thetas))

    def held_out_q(rows: np.ndarray, obs: np.ndarray, action: np.ndarray, step: np.ndarray) -> np.ndarray:
        def q(at: np.ndarray) -> np.ndarray:
            return (regression.features(obs[at], action[at]) * held_out[problem.block[rows[at]]]).sum(1)

        return in_batches(q, np.arange(len(rows)))

    values, simulation = (starts * np.stack(thetas)).sum(1), simulate(target)
    coverage, extrapolation = _coverage(trial, sample, whole, starts[0], theta)
    q = LinearQ(regression.features, theta)
    built_in = isinstance(regression.features, FourierFeatures)
    if built_in and simulation and simulation.near:
        coverage = max(coverage, simulation.plain.coverage, key=lambda one: one.uncovered)
    return Estimate(
        description,
        values,
        q=q,
        start_q=functools.partial(mean_at_starts, q, problem.starts, target.at_starts),
        # Whether a user's features extrapolate rightly is for the other estimators to confirm.
        fit_error=spread + extrapolation if built_in else 0.0,
        coverage=coverage,
        linear=True,
        doubts=(simulation.plain.doubts if simulation else ())
        + (() if built_in else _instability(problem, whole, ridge)),
        baseline=baseline_from(target, held_out_q),
    )


def _coverage(
    trial: Trial, sample: Sample, m: Moments, start: np.ndarray, theta: np.ndarray
) -> tuple[Coverage, float]:
    """What the features do not span, and the value that rests on negative weights, which extrapolate."""
    regression, problem = trial.regression, trial.regression.target.problem
    places, weight = thinned(problem, sample.weight, PROBED_ROWS)
    rows, coefficients = (
        sample.rows[places],
        np.stack([regression.occupancy(m, start, trial.ridge), theta], 1),
    )
    density, q = in_batches(lambda rows: regression.current(rows) @ coefficients, rows).T
    path = np.nan_to_num(density) * weight / weight.sum()
    at_stake, missing = float(stake(start[None] @ theta, q)[0]), unspanned(regression, m, rows, path)
    negative = min(np.maximum(-path, 0).sum() / max(np.maximum(path, 0).sum(), 1e-300), 1)
    return Coverage(missing, missing * at_stake), negative * at_stake


def _start_features(regression: Regression) -> np.ndarray:
    """Their mean on each subset."""
    problem, total = regression.target.problem, np.zeros(1)
    limit = MAX_STARTS if isinstance(regression.features, FourierFeatures) else None
    for rows, real in padded_batches(problem.rng("starts").permutation(len(problem.starts))[:limit]):
        counted = np.ones((len(problem.subsets), 1))
        if problem.given_starts is None:
            counted = problem.subsets[:, problem.episode_block[rows]]
        total = total + (counted * real) @ np.c_[regression.starting(rows), np.ones(len(rows))]
    return total[:, :-1] / total[:, -1:]


def _instability(problem: Problem, m: Moments, ridge: float) -> tuple[str, ...]:
    radius = 0.0 if problem.horizon else float(diagnose(m, problem.gamma, ridge).spectral_radius)
    if not radius > 1 + 1e-6:
        return ()
    return (
        f"FQI diverges on these features (spectral radius {radius:.3g}), so LSTD's answer stands on an "
        "unstable system. Try a larger ridge, other features, or more of the target's own data.",
    )
