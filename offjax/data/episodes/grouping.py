"""Which rows belong together: those of one episode id, or of one copy of a vector environment."""

import numpy as np

from offjax.data.distinct import row_ids
from offjax.data.episodes.steps import Steps, above

MAX_ENVS = 4096
PROBE_ROWS = 256


def group_rows(steps: Steps) -> None:
    """Bring each group's rows together, in the file's order, and the groups in order of appearance."""
    table = steps.table
    for role in filter(table.has, ("episode", "env")):
        if table.arrays[role].dtype.kind == "f":
            table.forbid(role, np.isnan(table.arrays[role]), steps.rows, "an id")
    if not table.has("episode", "env") and (envs := _interleaved_envs(steps)):
        steps.findings.notes.append(
            f"the rows take turns among {envs:,} environments, and were sorted by them"
        )
        table.arrays["env"] = np.arange(len(table))[:, None] % envs
    if table.has("env"):
        split_by(steps, steps.column("env"))
        steps.opens = np.roll(steps.last, 1)
    if table.has("episode"):
        split_by(steps, steps.column("episode"))


def split_by(steps: Steps, ids: np.ndarray) -> None:
    """Divide the present groups by these rows of ids."""
    starts = np.flatnonzero(np.roll(steps.last, 1) | above((ids != np.roll(ids, -1, 0)).any(1)))
    # Ids are compared only where they change.
    keys = np.column_stack([row_ids(ids[starts]), np.searchsorted(np.flatnonzero(steps.last), starts)])
    _, first, which = np.unique(row_ids(keys), return_index=True, return_inverse=True)
    group = first[which].repeat(np.diff(starts, append=len(steps)))
    if len(first) == len(starts):
        steps.end_at(np.diff(group, append=-1) != 0)
    else:
        order = np.argsort(group, kind="stable")
        steps.reorder(order, np.diff(group[order], append=-1) != 0)


def _interleaved_envs(steps: Steps) -> int | None:
    """The number k, if each row leads not to the next but to the k-th after it."""
    if not steps.table.has("next_obs"):
        return None
    obs, next_obs = steps.table.arrays["obs"][:, :16], steps.table.arrays["next_obs"][:, :16]
    inner = steps.rows[: len(steps) // 2][~steps.ended[: len(steps) // 2]]
    inner = inner[:: 1 + len(inner) // PROBE_ROWS]
    if len(inner) < 8:
        return None
    for envs in range(1, min(MAX_ENVS, len(steps.table) - 1 - inner[-1]) + 1):
        if (next_obs[inner] == obs[inner + envs]).all(1).mean() > (0.9 if envs == 1 else 0.97):
            return envs if envs > 1 else None
    return None
