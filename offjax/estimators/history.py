"""A test of the assumption under every fit: that the observation is the whole state."""

import numpy as np
from scipy.special import chdtri

MIN_EXPLAINED = 0.01  # of an outcome's variance
FALSE_ALARMS = 1e-4

HIDDEN_STATE = (
    "The step before helps to predict what happens next (it explains {:.0%} of an outcome), so the "
    "observation seems to hide part of the state. Add what is missing, such as the last action."
)


def hidden_state(past: np.ndarray, residuals: np.ndarray, variances: np.ndarray) -> tuple[str, ...]:
    """A doubt, if the `past` of each row predicts the residuals of outcomes that have these variances."""
    residuals = residuals[:, variances > 0] / np.sqrt(variances[variances > 0])
    if len(past) < 10 * past.shape[1] or not residuals.size:
        return ()
    past, residuals = past - past.mean(0), residuals - residuals.mean(0)
    past = past / np.maximum(past.std(0), 1e-300)
    spectrum, directions = np.linalg.eigh(past.T @ past / len(past))
    if not (kept := spectrum > 1e-8).any():
        return ()
    white = past @ (directions[:, kept] / np.sqrt(spectrum[kept]))
    # Each squared covariance is set against its own sampling variance, which holds for uneven noise too.
    squares = np.square(white.T @ residuals / len(past))
    noise = np.square(white).T @ np.square(residuals) / len(past) ** 2
    significant = (squares / np.maximum(noise, 1e-300)).sum(0) > chdtri(
        kept.sum(), FALSE_ALARMS / len(variances)
    )
    explained = ((squares - noise).sum(0) * significant).max()
    return (HIDDEN_STATE.format(explained),) if explained > MIN_EXPLAINED else ()
