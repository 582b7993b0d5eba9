"""The choice of a linear fit: first a weighting of the rows, then features and a ridge."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from offjax.estimators import weights
from offjax.estimators.candidates import Candidate, Trial, held_out, try_ridges
from offjax.estimators.coverage import unlogged_share
from offjax.estimators.fitted_q import FourierFeatures, LinearQ
from offjax.estimators.problem import Estimate, Problem
from offjax.estimators.regression import Regression
from offjax.estimators.target import Target
from offjax.features.feature_map import Features, FitInputs
from offjax.features.fourier import FourierMap
from offjax.linear.diagnostics import diagnose
from offjax.linear.estimators import Status
from offjax.linear.moments import Moments
from offjax.policy import uniform_policy

BANDWIDTHS = (0.6, 1.2, 2.4)
WAVES = 256
RIDGES = (1e-3, 1e-5, 1e-7)
RIDGES_FOR_ANY_SCALE = (1e-4, 1e-7, 0.0)
GRID_ROWS = 24_000  # candidates are compared on about so many rows; the chosen one is refitted on the log
SCORED_ROWS = 4_000
LIGHT_ROW = 0.25  # of the mean weight; the refit thins only rows lighter than this
NO_EXTRAPOLATION = 0.005  # a weighting this good ends the search
GOOD = 2.0  # times the best score


def fit_linear(problem: Problem, target: Target) -> Estimate:
    features = problem.features if callable(problem.features) else None
    endless = problem.gamma == 1 and problem.horizon is None and not problem.log.terminated.any()
    if endless and features is None:
        failure = "No logged episode terminates, so at gamma 1 the system is singular. Pass a horizon."
        return Estimate("no fit", np.array([np.nan]), None, np.zeros(len(problem.starts)), failure=failure)
    return Search(problem, target, features, problem.ridge).estimate()


@dataclasses.dataclass
class Search:
    problem: Problem
    target: Target
    features: Features | None
    ridge: float | None

    def __post_init__(self) -> None:
        log = self.problem.log
        log_ratio = weights.log_likelihood_ratio(log.action, self.target.now, self.target.actions.levels)
        self._regressions: dict[tuple[str, float | None], Regression] = {}
        self._weights = {
            "path": weights.path_weights(self.problem, log_ratio),
            "matching": weights.matching_weights(log_ratio),
        }
        relevance = self._weights["path"] + 0.3 * self._weights["matching"]
        aside = held_out(self.problem.block)
        self._scored = self._thin(relevance * aside if aside.any() else relevance, SCORED_ROWS)
        if self.features is not None and self.ridge is not None:
            # The user has named an estimator in full.
            self._weights = {"even": np.ones(len(log_ratio))}

    @functools.cached_property
    def ridges(self) -> np.ndarray:
        grid = RIDGES if self.features is None else RIDGES_FOR_ANY_SCALE
        return np.array(grid if self.ridge is None else [self.ridge], float)

    def estimate(self) -> Estimate:
        groups = []
        for weighting in self._weights:
            groups.append(list(self._candidates(weighting)))
            if _extrapolation(groups[-1]) < NO_EXTRAPOLATION and self._good(groups[-1]):
                break
        group = min(groups, key=lambda group: (not self._good(group), _extrapolation(group)))
        good = self._good(group) or [min(group, key=lambda c: (c.status, c.score))]
        # Of the middle ones, that with the largest ridge is the least likely to be nearly singular.
        outer = (len(good) + 1) // 4
        chosen = min(good[outer : len(good) - outer], key=lambda c: (-c.ridge, c.score))
        return dataclasses.replace(
            self._refit(chosen, _extrapolation(group)),
            disagreement=max(abs(c.value - chosen.value) for c in good),
            candidates=tuple(
                c._asdict() | {"status": c.status.label, "good": c in good} for g in groups for c in g
            ),
        )

    def _thin(self, weight: np.ndarray, rows: int) -> weights.Sample:
        return weights.thin(weight, weights.level_for(weight, rows), self.problem.seed)

    def _candidates(self, weighting: str) -> Iterator[Candidate]:
        weight = self._weights[weighting]
        trial = Trial(weighting, self._thin(weight, GRID_ROWS), self._thin(weight, SCORED_ROWS), self._scored)
        rng, rows = np.random.default_rng([self.problem.seed, *weighting.encode()]), trial.fitted.rows
        for bandwidth in BANDWIDTHS if self.features is None else (None,):
            features = self.features
            if bandwidth is not None:
                features = self._fourier(rng, rows, bandwidth)
            assert features is not None
            regression = Regression(self.problem, features, self.target)
            self._regressions[weighting, bandwidth] = regression
            yield from try_ridges(regression, trial, bandwidth, self.ridges)

    def _fourier(self, rng: np.random.Generator, rows: np.ndarray, bandwidth: float) -> FourierFeatures:
        actions, sample = self.target.actions, self.problem.transitions.at(rows)
        fourier = FourierMap(actions, sample.obs.shape[1], WAVES, bandwidth**-2, linear=True)
        params = fourier.fit(rng, FitInputs(sample, self.target.policy or uniform_policy(actions), None))
        return FourierFeatures(params, actions.levels)

    def _good(self, group: list[Candidate]) -> list[Candidate]:
        """By value: those that score nearly best, and each bandwidth's best, so that none is unopposed."""
        possible = [c for c in group if c.status == Status.OK and self.problem.allows(c.value)]

        def is_good(c: Candidate) -> bool:
            best = min(rival.score for rival in possible)
            return c.score <= max(GOOD * best, min(r.score for r in possible if r.bandwidth == c.bandwidth))

        return sorted(filter(is_good, possible), key=lambda c: c.value)

    def _refit(self, chosen: Candidate, extrapolation: float) -> Estimate:
        problem, regression = self.problem, self._regressions[chosen.weighting, chosen.bandwidth]
        sample = weights.thin(self._weights[chosen.weighting], LIGHT_ROW, problem.seed)
        blocks = [
            regression.moments(sample.where(problem.block == b)) for b in range(problem.subsets.shape[1])
        ]
        whole = sum(blocks[1:], blocks[0])
        subsets = [whole, *(whole + -1.0 * block for block in blocks if len(blocks) > 1)]
        # Solving for the whole grid again reuses its compiled program.
        fits = [regression.solve(m, self.ridges) for m in subsets]
        place = list(self.ridges).index(chosen.ridge)
        thetas, status = np.stack([fit.theta[place] for fit in fits]), Status(fits[0].status[place])
        kind = "your features" if self.features else f"Fourier features of bandwidth {chosen.bandwidth:g}"
        starts = regression.start_features(problem.subsets)
        unlogged = 0.0 if status else unlogged_share(regression, whole, starts[0], chosen.ridge, sample)
        return Estimate(
            method=f"{'FQI' if problem.horizon else 'LSTD'} on {kind}, "
            f"ridge {chosen.ridge:g}, {chosen.weighting} weights",
            values=(starts * thetas).sum(1),
            q=LinearQ(regression.features, thetas[0]),
            final_values=regression.predict(
                regression.following, np.flatnonzero(problem.log.last), thetas[0]
            ),
            # Whether a user's features extrapolate rightly is for the built-in fit to witness.
            uncovered=unlogged if self.features else max(unlogged, extrapolation),
            shifted=chosen.weighting != "path",
            failure=FAILURES.get(status),
            doubts=self._instability(whole, chosen.ridge),
        )

    def _instability(self, m: Moments, ridge: float) -> tuple[str, ...]:
        if self.features is None or self.problem.horizon:
            return ()
        radius = float(diagnose(m, self.problem.gamma, ridge).spectral_radius)
        if not radius > 1 + 1e-6:
            return ()
        return (
            f"FQI diverges on these features (spectral radius {radius:.3g}), so LSTD's answer stands on an "
            "unstable system. Try a larger ridge, other features, or more of the target's own data.",
        )


FAILURES = {
    Status.DIVERGED: "FQI diverged over the horizon. Try a larger ridge, or more of the target's own data.",
    Status.SINGULAR: "The system is singular: the log does not determine a value on these features. "
    "Try a positive ridge, a horizon or a smaller gamma.",
    Status.NOT_FINITE: "The features are so large that their sums overflow. Scale them down.",
}


def _extrapolation(group: list[Candidate]) -> float:
    return float(np.median([c.extrapolation for c in group]))
