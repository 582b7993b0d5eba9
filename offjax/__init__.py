"""Offline policy evaluation with linear estimators, in JAX."""

import importlib
from typing import Any

# Names load on first use: the kernels then need only JAX, and `offjax --help` not even that.
_MODULES = {
    "linear.moments": ("Moments", "mix", "moments", "stack"),
    "linear.estimators": ("Fit", "Status", "fqi", "lstd"),
    "linear.diagnostics": ("Diagnostics", "diagnose"),
    "linear.intervals": ("Interval", "jackknife"),
    "linear.rows": ("RowDiagnostics", "diagnose_rows"),
    "linear.bounds": (
        *("Bound", "ErrorParts", "FqiBounds", "LstdBounds", "SamplingErrors"),
        *("decompose_error", "fqi_bounds", "likely_errors", "lstd_bounds", "sampling_errors"),
    ),
    "evaluation.evaluate": ("evaluate",),
    "data.log": ("Log", "read_log"),
    "evaluation.result": ("Evaluation",),
    "evaluation.ranking": ("Ranking",),
    "estimators.fitted_q": ("load_q",),
    "study.run": ("TasksFailedError", "sweep"),
    "study.config": ("Config",),
    "study.loading": ("load_config",),
    "store.results": ("load_results",),
    "store.trained": ("load_features", "load_policy"),
    "linear.selection": ("choose_fqi_ridge", "choose_lstd_ridge"),
    "linear.float32_sums": ("float32_moments", "whitened_moments"),
    "spaces": ("Box", "Discrete"),
    "envs.contract": ("Env",),
    "envs.registry": ("make_env",),
    "errors": ("InputError",),
    "envs.tabular": ("TabularMDP",),
    "envs.examples": ("EXAMPLES",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'offjax' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"offjax.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_HOMES)
