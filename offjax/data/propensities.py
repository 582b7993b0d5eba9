"""The logger's probability of each logged action, checked against the actions themselves."""

import numpy as np

from offjax.data.distinct import is_whole
from offjax.data.episodes.steps import Steps

ROUNDING = 1e-4
MAX_Z = 5.0  # standard errors by which honest propensities may miss the actions' frequencies


def check_propensities(steps: Steps) -> None:
    """Leave one number for each row under the role `propensity`, or record why there is none."""
    table = steps.table
    for role in {"propensity", "log_propensity"} - table.given:
        if table.has(role) and table.blank(role).all():
            table.ignore(role)
    if table.has("log_propensity"):
        with np.errstate(over="ignore"):
            table.arrays["propensity"] = np.exp(table.arrays.pop("log_propensity").astype(float))
        table.sources["propensity"] = [f"exp({name})" for name in table.sources["log_propensity"]]
    if not table.has("propensity"):
        return
    values, action = table.arrays["propensity"].astype(float), table.arrays["action"]
    is_discrete = is_whole(action[steps.acting])
    if values.shape[1] in (1, action.shape[1]):  # one for the whole action, or one for each part
        values = values.prod(1)
    elif action.shape[1] == 1 and is_discrete and np.isin(action[steps.acting], range(values.shape[1])).all():
        picked = np.clip(np.nan_to_num(action), 0, values.shape[1] - 1).astype(int)
        values = np.take_along_axis(values, picked, 1)[:, 0]
    else:
        table.problems.append(
            f"{table.sources['propensity'][0]!r} has {values.shape[1]} values a row, which are not one for "
            "each action; pass --column propensity= to do without it"
        )
        return
    table.arrays["propensity"] = values
    need = "a probability above 0 and at most 1" if is_discrete else "a density above 0"
    is_proper = (values > 0) & (values < (1 + ROUNDING if is_discrete else np.inf))
    table.forbid("propensity", ~is_proper, steps.acting, f"{need}, unless --column propensity= leaves it out")
    if "log_propensity" in table.sources:
        del table.sources["propensity"]


def logged_propensities(steps: Steps) -> np.ndarray | None:
    table = steps.table
    if not table.has("propensity"):
        return None
    propensity, action = table.arrays["propensity"][steps.acting], table.arrays["action"][steps.acting]
    if action.shape[1] > 1 or not is_whole(action):
        return propensity
    propensity = np.minimum(propensity, 1)
    levels, which = np.unique(action[:, 0], return_inverse=True)
    name = (table.sources.get("propensity") or table.sources["log_propensity"])[0]
    if len(levels) == 2 and not _is_calibrated(which, np.where(which, propensity, 1 - propensity)):
        # In medicine a propensity score is the chance of treatment, whatever was done.
        for chance in (propensity, 1 - propensity):
            if _is_calibrated(which, chance) and (chosen := np.where(which, chance, 1 - chance)).all():
                steps.findings.notes.append(
                    f"{name!r} is the chance of one of the two actions, not of the logged one"
                )
                return chosen
    elif not _overcounts(which, propensity):
        return propensity
    if table.given & {"propensity", "log_propensity"}:
        steps.findings.notes.append(f"{name!r} does not match how often the actions were taken")
        return propensity
    role = "propensity" if "propensity" in table.sources else "log_propensity"
    steps.findings.guess(
        f"{name!r} does not match how often the actions were taken, and was not used as the propensity",
        f"Pass --column {role}={name} to use it, or --column propensity= to confirm",
        "columns",
    )
    table.ignore(role)
    return None


def _is_calibrated(taken: np.ndarray, chance: np.ndarray) -> bool:
    """Whether the second of two actions is taken as often as its chance says, where that is low and high."""
    residual, variance = taken - chance, chance * (1 - chance)
    halves = (chance < 0.5, chance >= 0.5, np.ones(len(chance), bool))
    return all(
        abs(residual[half].sum()) <= MAX_Z * np.sqrt(variance[half].sum()) + ROUNDING * len(taken) + 1
        for half in halves
    )


def _overcounts(which: np.ndarray, propensity: np.ndarray) -> bool:
    """For each action, the inverse propensities sum on average to no more than the number of rows."""
    total, squares = (np.bincount(which, propensity**-power) for power in (1, 2))
    return bool((total - 1.02 * len(which) > MAX_Z * np.sqrt(squares)).any())
