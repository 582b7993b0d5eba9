"""The built-in estimators. A new one is a file and a line here."""

from typing import Protocol

from offjax.estimators.doubly_robust import doubly_robust
from offjax.estimators.estimate import Estimate
from offjax.estimators.linear import linear
from offjax.estimators.model.estimators import corrected_model, model
from offjax.estimators.problem import Problem
from offjax.estimators.returns import logged_returns
from offjax.estimators.table import table
from offjax.estimators.target import Target


class Estimator(Protocol):
    def __call__(self, problem: Problem, target: Target) -> Estimate | None:
        """None where it does not apply."""


# From the fewest assumptions to the most. An estimate can refute those after it, but not those before.
ESTIMATORS: dict[str, Estimator] = {
    "doubly-robust": doubly_robust,
    "returns": logged_returns,
    "table": table,
    "corrected-model": corrected_model,
    "model": model,
    "linear": linear,
}
