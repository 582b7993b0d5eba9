"""A ridge chosen from the data alone. Arrays have the ridge as their last axis, in any order."""

import numpy as np
from numpy.typing import ArrayLike

from offjax.linear.estimators import Status

# Ridges whose squared error is within twice the least count as equally good.
ERROR_SLACK = 2**0.5
# A radius of exactly 1 can read this far below it.
RADIUS_MARGIN = 1e-6


def choose_lstd_ridge(ridges: ArrayLike, status: ArrayLike, error: ArrayLike) -> np.ndarray:
    """The index of the smallest sound ridge whose projected Bellman `error` is about as small as any."""
    sound = np.asarray(status) == Status.OK
    error = np.where(sound & np.isfinite(error), error, np.inf)
    good = sound & (error <= ERROR_SLACK * error.min(-1, keepdims=True))
    return np.where(good, ridges, np.inf).argmin(-1)


def choose_fqi_ridge(
    ridges: ArrayLike, status: ArrayLike, spectral_radius: ArrayLike, error: ArrayLike
) -> np.ndarray:
    """The same among the stable ridges. If none is stable, the index of the least radius."""
    radius = np.where(np.isnan(spectral_radius), np.inf, spectral_radius)
    status = np.where(radius < 1 - RADIUS_MARGIN, status, Status.DIVERGED)
    return np.where(
        (status == Status.OK).any(-1), choose_lstd_ridge(ridges, status, error), radius.argmin(-1)
    )
