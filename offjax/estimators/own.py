"""The fit that a user names with `features` or `ridge`."""

import dataclasses

from offjax.estimators.counted import is_countable
from offjax.estimators.estimate import Estimate
from offjax.estimators.linear import fit_fourier, fit_given
from offjax.estimators.returns import logger_returns
from offjax.estimators.table import fit_table
from offjax.estimators.target import Target
from offjax.features.feature_map import Features


def own_fit(target: Target, features: Features | str, ridge: float | None) -> Estimate:
    if callable(features):
        fit = fit_given(target, features, ridge)
    elif features == "one-hot" or (features == "auto" and is_countable(target)):
        fit = fit_table(target, ridge)
    else:
        fit = fit_fourier(target, ridge)
    if target.policy is not None:
        return fit
    return dataclasses.replace(logger_returns(target.problem, fit), q=fit.q, start_q=fit.start_q)
