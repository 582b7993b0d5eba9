"""The report's sections, each with its figures and its tables by file name.

Each function gives None when the results lack its data.
"""

from collections.abc import Callable
from functools import partial

from offjax.report import comparisons, estimator_tables, grids, policy_tables, provenance, rounds, stability
from offjax.report.canvas import Plot
from offjax.report.sheet import Sheet
from offjax.report.view import View

Figures = dict[str, Callable[[View], Plot | None]]
Tables = dict[str, Callable[[View], Sheet | None]]

SECTIONS: dict[str, tuple[Figures, Tables]] = {
    "Error under shift": (
        {
            "error_by_round": rounds.error_by_round,
            "error_by_round_smallest_ridge": rounds.with_smallest_ridge,
            "error_by_round_weaker": rounds.with_weaker_data,
            "error_by_round_other_sources": rounds.with_other_data,
            "error_by_round_other_features": rounds.with_other_features,
            "error_by_noise": grids.error_by_noise,
            "error_by_size": grids.error_by_size,
            "error_by_gamma": grids.error_by_gamma,
            "subset_variance": rounds.subset_variance,
        },
        {
            "fqi_error": partial(estimator_tables.errors, estimator="fqi"),
            "lstd_error": partial(estimator_tables.errors, estimator="lstd"),
        },
    ),
    "Estimates without truth": (
        {"estimates": comparisons.estimates},
        {"estimates": estimator_tables.estimates},
    ),
    "Ridge": (
        {
            "fqi_error_by_ridge": partial(grids.error_by_ridge, estimator="fqi"),
            "lstd_error_by_ridge": partial(grids.error_by_ridge, estimator="lstd"),
        },
        {"ridge_choice": estimator_tables.ridge_choice, "failed_fits": estimator_tables.failed_fits},
    ),
    "Diagnostics": (
        {
            "phase_map": stability.phase_map,
            "diagnostics_by_ratio": grids.diagnostics_by_ratio,
            "error_by_diagnostic": stability.error_by_diagnostic,
        },
        {
            "predicted_divergence": estimator_tables.predicted_divergence,
            "diagnostics": estimator_tables.diagnostics,
        },
    ),
    "Feature maps": (
        {
            "error_by_features": comparisons.error_by_features,
            "diagnostics_by_features": comparisons.diagnostics_by_features,
        },
        {},
    ),
    "Policies": (
        {"learning_curves": rounds.learning_curves},
        {
            "state_values": policy_tables.state_values,
            "policy_returns": policy_tables.returns,
            "policy_gaps": policy_tables.gaps,
        },
    ),
    "Time": ({}, {"stage_seconds": provenance.stage_seconds}),
}
