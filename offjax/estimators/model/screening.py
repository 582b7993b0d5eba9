"""Which inputs show any sign of mattering. The others are penalised, so that a network ignores them."""

import numpy as np
from scipy.special import chdtri

BINS = 6
MAX_ROWS = 30_000
FALSE_ALARMS = 0.01  # for each input
PENALTY = 0.02


def penalties(x: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Zero for an input across whose quantiles the mean of some outcome differs by more than chance."""
    x, outcomes = x[:MAX_ROWS], outcomes[:MAX_ROWS] - outcomes[:MAX_ROWS].mean(0)
    outcomes = (outcomes / np.maximum(outcomes.std(0), 1e-6)).astype(np.float32)
    cuts = np.quantile(x, np.arange(1, BINS) / BINS, axis=0).astype(x.dtype)
    bins, statistic = (x > cuts[:, None]).sum(0), np.zeros((x.shape[1], outcomes.shape[1]))
    for inside in (np.float32(bins == one) for one in range(BINS)):
        statistic += np.square(inside.T @ outcomes) / np.maximum(inside.sum(0), 1)[:, None]
    matters = statistic.max(1) > chdtri(BINS - 1, FALSE_ALARMS / outcomes.shape[1])
    return np.where(matters, 0, PENALTY).astype(np.float32)


def beyond_linear(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The residuals of least squares. A network's last layer fits the rest without its hidden layers."""
    x, y = np.c_[x[:MAX_ROWS], np.ones(min(len(x), MAX_ROWS))], y[:MAX_ROWS]
    residuals = y - x @ np.linalg.lstsq(x.T @ x, x.T @ y)[0]
    return residuals * (residuals.std(0) > 1e-4)
