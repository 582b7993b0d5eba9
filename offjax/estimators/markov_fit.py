"""The one fit of the target's Q on which the estimators along episodes lean."""

from offjax.estimators.estimate import Estimate
from offjax.estimators.linear import fit_fourier
from offjax.estimators.model.estimators import corrected_model
from offjax.estimators.table import table
from offjax.estimators.target import Target


def markov_fit(target: Target) -> Estimate:
    fit = table(target.problem, target) or corrected_model(target.problem, target)
    return fit or fit_fourier(target, None)
