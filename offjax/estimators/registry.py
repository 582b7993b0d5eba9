"""The built-in estimators. A new one is a file and a line here."""

from typing import Protocol

from offjax.estimators.problem import Estimate, Problem
from offjax.estimators.selection import fit_linear
from offjax.estimators.table import fit_table
from offjax.estimators.target import Target


class Estimator(Protocol):
    def __call__(self, problem: Problem, target: Target) -> Estimate | None:
        """None where it does not apply."""


# The first that applies gives the value.
ESTIMATORS: dict[str, Estimator] = {"table": fit_table, "linear": fit_linear}
