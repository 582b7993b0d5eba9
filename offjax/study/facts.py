"""What the results say about a seed's policies and true values, apart from any estimator."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from offjax.store.files import Arrays
from offjax.study.bench import Bench
from offjax.study.stages.truth import discounted, standard_error

Facts = xr.Dataset

# A target is weak unless it beats random by three standard errors, and by this share of random's return.
STRONG_MARGIN = 0.2


def fractions(returns: np.ndarray) -> np.ndarray:
    """How far each policy's return is from random's (the last) to the target's (the one before)."""
    means = returns.mean(1, dtype=float)
    return (means - means[-1]) / ((means[-2] - means[-1]) or math.nan)


def weaker_snapshots(returns: np.ndarray, wanted: Sequence[float]) -> list[int]:
    """Distinct snapshots before the last, as near as can be to the wanted fractions."""
    distance = np.abs(np.subtract.outer(wanted, np.nan_to_num(fractions(returns)[:-2])))
    return linear_sum_assignment(distance**2)[1].tolist()


def simulated(bench: Bench, survey: Arrays, truth: Arrays, weaker: list[int]) -> Facts:
    returns, gammas, schedule = survey["returns"], bench.config.gamma, bench.task.train
    surveyed = [-2, *weaker, -1]
    values, from_starts = (
        np.stack([discounted(truth[name], gamma) for gamma in gammas])
        for name in ("rewards", "start_rewards")
    )
    gaps, lead = from_starts[:, :1] - from_starts, returns[-2] - returns[-1]
    needed = max(3 * standard_error(lead, 0), STRONG_MARGIN * abs(returns[-1].mean()))
    by_policy = ("gamma", "policy")
    facts = exact(gammas, values.mean(1), standard_error(values, 1)).assign(
        late_end_share=truth["late"].mean(),
        weak_target=float(lead.mean() <= needed),
        policy_return=("policy", returns[surveyed].mean(1, dtype=float)),
        fraction=("policy", fractions(returns)[surveyed]),
        discounted_return=(by_policy, from_starts.mean(2)),
        gap=(by_policy, gaps.mean(2)),
        gap_error=(by_policy, standard_error(gaps, 2)),
        policy=["target", *(f"weaker-{i + 1}" for i in range(len(weaker))), "random"],
    )
    if not bench.task.trained:
        return facts
    return facts.assign(
        learning_curve=("snapshot", returns[:-1].mean(1, dtype=float)),
        learning_rows=("snapshot", schedule.lanes * np.array(schedule.snapshot_steps, float)),
        snapshot=np.arange(len(returns) - 1),
    )


def exact(gammas: Sequence[float], values: np.ndarray, errors: np.ndarray) -> Facts:
    by_state = ("gamma", "state")
    coords = {"gamma": list(gammas), "state": np.arange(values.shape[1])}
    return xr.Dataset({"true_value": (by_state, values), "true_value_error": (by_state, errors)}, coords)
