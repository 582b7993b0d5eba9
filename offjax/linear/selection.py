"""A ridge chosen from the data alone. Arrays have the ridge as their last axis, in any order."""

import numpy as np
from numpy.typing import ArrayLike

from offjax.linear.estimators import Status

# Ridges whose held-out error is within this factor of the least count as equally good.
HELDOUT_SLACK = 2**0.5


def choose_fqi_ridge(ridges: ArrayLike, status: ArrayLike, spectral_radius: ArrayLike) -> np.ndarray:
    """The index of the smallest stable ridge; if none is stable, of the one with the least radius."""
    radius = np.nan_to_num(np.asarray(spectral_radius), nan=np.inf)
    stable = (radius < 1) & (np.asarray(status) == Status.OK)
    return np.where(stable.any(-1), _smallest(ridges, stable), radius.argmin(-1))


def choose_lstd_ridge(ridges: ArrayLike, status: ArrayLike, heldout_error: ArrayLike) -> np.ndarray:
    """The index of the smallest solvable ridge that fits held-out blocks about as well as any."""
    solved = np.asarray(status) == Status.OK
    error = np.where(solved, np.nan_to_num(np.asarray(heldout_error), nan=np.inf), np.inf)
    return _smallest(ridges, solved & (error <= HELDOUT_SLACK * error.min(-1, keepdims=True)))


def _smallest(ridges: ArrayLike, allowed: np.ndarray) -> np.ndarray:
    return np.where(allowed, ridges, np.inf).argmin(-1)
