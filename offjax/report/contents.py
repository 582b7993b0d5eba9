"""The report's sections, each with its figures and its tables by file name.

Each function gives None when the results lack its data.
"""

from collections.abc import Callable

from offjax.report import provenance, rounds
from offjax.report.canvas import Plot
from offjax.report.sheet import Sheet
from offjax.report.view import View

Figures = dict[str, Callable[[View], Plot | None]]
Tables = dict[str, Callable[[View], Sheet | None]]

SECTIONS: dict[str, tuple[Figures, Tables]] = {
    "Error under shift": (
        {
            "error_by_round": rounds.error_by_round,
            "error_by_round_weaker": rounds.with_weaker_data,
            "error_by_round_other_sources": rounds.with_other_data,
            "error_by_round_other_features": rounds.with_other_features,
            "subset_variance": rounds.subset_variance,
        },
        {},
    ),
    "Policies": ({"learning_curves": rounds.learning_curves}, {}),
    "Time": ({}, {"stage_seconds": provenance.stage_seconds}),
}
