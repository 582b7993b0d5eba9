"""Axes that place any value, infinite ones too, with a few plain ticks.

Matplotlib's own log axes overflow on diverged errors, and their ticks take most of a figure's time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from offjax.report.view import evenly_spaced
from offjax.report.words import number

_MAX_TICKS = 6
_MAX_DECADES = 16
_HUGE = 1e100
_RADIUS_TICKS = np.array([0, 0.9, 0.99, 1, 1.01, 1.1, 2, 10, 100])


@dataclass(frozen=True)
class Scale:
    """Values beyond the ends are placed on them."""

    warp: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float
    ticks: Sequence[float]
    labels: Sequence[str]

    def __call__(self, values: ArrayLike) -> np.ndarray:
        with np.errstate(divide="ignore", over="ignore"):
            return np.clip(self.warp(np.asarray(values)), self.low, self.high)

    @property
    def limits(self) -> tuple[float, float]:
        margin = 0.04 * (self.high - self.low)
        return self.low - margin, self.high + margin


def _ticked(warp: Callable[[np.ndarray], np.ndarray], ticks: np.ndarray, values: np.ndarray) -> Scale:
    """A scale from the first tick to the last, whose ends say when values lie beyond them."""
    labels = [number(tick) for tick in ticks]
    rounding = 1e-5 * np.abs(ticks)
    labels[0] = "≤" * bool(np.any(values < ticks[0] - rounding[0])) + labels[0]
    labels[-1] = "≥" * bool(np.any(values > ticks[-1] + rounding[-1])) + labels[-1]
    placed = warp(ticks)
    return Scale(warp, placed[0], placed[-1], placed.tolist(), labels)


def linear(values: ArrayLike) -> Scale:
    values = np.asarray(values, float)
    shown = values[np.abs(values) < _HUGE]
    low, high = (shown.min(), shown.max()) if shown.size else (0, 0)
    if high - low <= 1e-2 * abs(high):
        low, high = low - (abs(low) or 1) / 20, high + (abs(high) or 1) / 20
    ticks = MaxNLocator(_MAX_TICKS - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
    return _ticked(np.positive, np.asarray(ticks), values)


def log(values: ArrayLike, ceiling: float = np.inf) -> Scale:
    values = np.asarray(values, float)
    shown = np.log10(np.minimum(values[values > 0], min(ceiling, _HUGE)))
    shown = shown if shown.size else np.array([-_MAX_DECADES, 0])
    high = shown.max().round(6)
    low = min(max(shown.min().round(6), high - _MAX_DECADES), high - 0.01)
    for leads in [1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]:
        ticks = np.outer(10.0 ** np.arange(np.floor(low), np.ceil(high) + 1), leads).ravel()
        powers = np.log10(ticks).round(6)
        ticks = ticks[np.searchsorted(powers, low, side="right") - 1 : np.searchsorted(powers, high) + 1]
        if len(ticks) <= _MAX_TICKS + 1:
            return _ticked(np.log10, ticks, values)
    step = math.ceil((len(ticks) - 1) / _MAX_TICKS)
    return _ticked(np.log10, ticks[0] * 10.0 ** np.arange(0, len(ticks) + step - 1, step), values)


def errors(values: ArrayLike, failed: ArrayLike) -> Scale:
    """A log scale that ends soon after the rows that have not failed, so that those stay legible."""
    values = np.asarray(values, float)
    sound = np.nanmax(values[~np.asarray(failed)], initial=0)
    return log(values, 10 * sound if sound > 0 else 1e6 * max(1, values.min()))


def radius(values: ArrayLike) -> Scale:
    """Stretched around 1, where FQI turns from converging to diverging."""
    values = np.asarray(values, float)
    first = np.searchsorted(_RADIUS_TICKS, np.nanmin(values, initial=0.99), side="right") - 1
    last = np.searchsorted(_RADIUS_TICKS, np.nanmax(values, initial=1.01))
    return _ticked(lambda r: np.arcsinh((r - 1) / 0.005), _RADIUS_TICKS[first : last + 1], values)


def grid(values: ArrayLike) -> Scale:
    """Evenly spaced, so that 0 has a place. Numbers ascend; names keep their order."""
    steps = pd.Index(pd.unique(np.asarray(values)))
    numeric = pd.api.types.is_numeric_dtype(steps)
    steps = steps.sort_values() if numeric else steps
    ticks = evenly_spaced(range(len(steps)), 5 if numeric else len(steps))
    labels = [_setting(steps[i]) if numeric else steps[i] for i in ticks]
    return Scale(steps.get_indexer, -0.5, len(steps) - 0.5, ticks, labels)


def _setting(value: float) -> str:
    return number(float(f"{value:.2g}") if value < 0.01 else value)
