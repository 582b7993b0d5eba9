"""The last stage of reading: the coded observations of the steps that are left, and the audit."""

import numpy as np

from offjax.data.audit import Audit
from offjax.data.coding import Coding, as_type
from offjax.data.distinct import is_whole
from offjax.data.episodes.steps import Steps, steps_within


def observations(steps: Steps, following: np.ndarray) -> tuple[Coding, np.ndarray, np.ndarray]:
    """The coding, the observations and the next ones. The table gives up its own, to spare memory."""
    arrays, coding = steps.table.arrays, steps.table.codings["obs"]
    if "next_obs" in arrays:
        next_obs = arrays.pop("next_obs")[steps.rows]
        next_obs = next_obs.astype(np.result_type(next_obs, arrays["obs"]), copy=False)
        next_obs[~steps.trusts_next_obs] = arrays["obs"][following[~steps.trusts_next_obs]]
    else:
        next_obs = arrays["obs"][following]
    obs = arrays.pop("obs")[steps.rows]
    if next_obs.dtype.kind == "f":  # whatever follows a termination means nothing, so it is not missing
        at = np.flatnonzero(steps.terminated)
        next_obs[at] = np.where(np.isfinite(next_obs[at]), next_obs[at], obs[at])
        if coding.dtype.kind != "f" and not is_whole(np.nan_to_num(next_obs)):
            coding = coding.with_dtype(np.dtype(float))
    coding = coding.fitted_to(obs, next_obs)
    if coding.is_plain:  # blanks in dropped rows may have made whole numbers float
        return coding, as_type(obs, coding.dtype), as_type(next_obs, coding.dtype)
    return coding, coding.encode(obs), coding.encode(next_obs)


def audit_of(steps: Steps, known: np.ndarray, gamma: float) -> Audit:
    """`known` marks the steps that are transitions. The others' rewards still count in the mean return."""
    table, findings = steps.table, steps.findings
    episodes, terminations = int(steps.last.sum()), int(steps.terminated.sum())
    cut = {} if known.all() else {"no next observation, before a time limit or a gap": int((~known).sum())}
    return Audit(
        rows=len(table),
        transitions=int(known.sum()),
        episodes=episodes,
        terminations=terminations,
        time_limits=episodes - terminations,
        dropped=findings.dropped | cut,
        mean_return=float(steps.reward @ float(gamma) ** steps_within(steps.last) / episodes),
        mean_total_reward=float(steps.reward.sum() / episodes),
        gamma=gamma,
        columns=table.sources,
        unused=table.unused,
        notes=tuple(findings.notes),
        guesses=tuple(findings.guesses),
    )


def described(coding: Coding) -> tuple[str, ...]:
    """Notes on the columns of the observation that are not plain numbers."""
    text = [f"{field.name} ({len(field.labels):,})" for field in coding.fields if field.labels is not None]
    blank = [field.name for field in coding.fields if field.fills]
    return (
        *([f"text, read as categories: {', '.join(text)}"] if text else []),
        *([f"missing in places, which a flag marks: {', '.join(blank)}"] if blank else []),
    )
