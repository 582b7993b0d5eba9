"""What the results say about a seed's policies and true values, apart from any estimator."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from offjax.agents.schedule import Schedule
from offjax.study.stages.truth import Truth, discounted

# A target is weak unless it beats random by three standard errors, and by this share of random's return.
STRONG_MARGIN = 0.2


class Places(NamedTuple):
    """Where each policy is among the scored ones."""

    target: int
    random: int

    @classmethod
    def among(cls, returns: np.ndarray) -> "Places":
        return cls(len(returns) - 2, len(returns) - 1)


def fractions(returns: np.ndarray) -> np.ndarray:
    """How far each policy's return is from random's to the target's."""
    means, at = returns.mean(1, dtype=float), Places.among(returns)
    return (means - means[at.random]) / ((means[at.target] - means[at.random]) or math.nan)


def weaker_snapshots(returns: np.ndarray, wanted: Sequence[float]) -> list[int]:
    """Distinct snapshots before the target, as near as can be to the wanted fractions."""
    from scipy.optimize import linear_sum_assignment

    earlier = np.nan_to_num(fractions(returns)[: Places.among(returns).target])
    return linear_sum_assignment(np.subtract.outer(wanted, earlier) ** 2)[1].tolist()


def simulated_stats(
    truth: Truth, gammas: Sequence[float], weaker: list[int], schedule: Schedule | None
) -> xr.Dataset:
    """`schedule` is None if the target was not trained."""
    returns, at = truth.returns, Places.among(truth.returns)
    shown = [at.target, *weaker, at.random]
    values = np.stack([discounted(truth.rewards, gamma) for gamma in gammas])
    from_starts = np.stack([discounted(truth.start_rewards[shown], gamma) for gamma in gammas])
    gaps, lead = from_starts[:, :1] - from_starts, returns[at.target] - returns[at.random]
    needed = max(3 * standard_error(lead, 0), STRONG_MARGIN * abs(returns[at.random].mean()))
    by_policy = ("gamma", "policy")
    stats = state_values(gammas, np.nanmean(values, 1), standard_error(values, 1)).assign(
        late_end_share=truth.late_end_share,
        weak_target=float(lead.mean() <= needed),
        policy_return=("policy", returns[shown].mean(1)),
        fraction=("policy", fractions(returns)[shown]),
        discounted_return=(by_policy, from_starts.mean(2)),
        gap=(by_policy, gaps.mean(2)),
        gap_error=(by_policy, standard_error(gaps, 2)),
        policy=["target", *(f"weaker-{i + 1}" for i in range(len(weaker))), "random"],
    )
    if schedule is None:
        return stats
    return stats.assign(
        learning_curve=("snapshot", returns[: at.random].mean(1)),
        learning_rows=("snapshot", schedule.lanes * np.array(schedule.snapshot_steps, float)),
        snapshot=np.arange(at.random),
    )


def state_values(gammas: Sequence[float], values: np.ndarray, errors: np.ndarray) -> xr.Dataset:
    by_state = ("gamma", "state")
    coords = {"gamma": list(gammas), "state": np.arange(values.shape[1])}
    return xr.Dataset({"true_value": (by_state, values), "true_value_error": (by_state, errors)}, coords)


def standard_error(samples: np.ndarray, axis: int) -> np.ndarray:
    """Zero for one sample, which stands for an exact value here. NaN samples are left out."""
    count = np.isfinite(samples).sum(axis)
    return np.nanstd(samples, axis) / np.sqrt(np.maximum(count - 1, 1))
