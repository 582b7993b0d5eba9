"""What must be in the rows that are steps. Every fault is found before the log is refused."""

import numpy as np

from offjax.data.episodes.steps import Steps
from offjax.data.propensities import check_propensities
from offjax.data.readers.table import FLAGS
from offjax.data.scores import check_targets


def fill_rewards_before_the_end(steps: Steps) -> None:
    """An outcome is often written only on the last row. An episode that was cut has none."""
    blank, ends = np.isnan(steps.reward), steps.last | steps.ended
    if blank[~ends].all() and not ends.all() and not blank.all():
        is_open = ~steps.finished if steps.flags.keys() & {"terminated", "done"} else ~ends | steps.ended
        steps.reward[blank & is_open] = 0
        steps.findings.notes.append("rewards are blank until an episode's end, and were read as 0 there")


def check_cells(steps: Steps) -> None:
    table = steps.table
    for role, rows in (("obs", steps.rows), ("next_obs", steps.rows[~steps.finished])):
        if table.has(role):
            table.forbid(role, np.isinf(table.arrays[role]), rows, "finite or blank")
    need = "an action" if table.codings["action"].has_text else "a finite number"
    table.forbid("action", ~np.isfinite(table.arrays["action"]), steps.acting, need)
    if not (finite := np.isfinite(steps.reward)).all():
        shifted = np.isfinite(steps.column("reward")[~finite])  # so the fault is in the following row
        rows = np.where(shifted, steps.following[~finite], steps.rows[~finite])
        table.forbid("reward", ~np.isfinite(table.arrays["reward"]), rows, "a finite number")
    for role in filter(table.has, FLAGS):
        values = table.arrays[role]
        # A flag is often left blank where it is not set, and then it is never 0.
        is_unset = (values == 0) if (values == 0).any() else np.isnan(values)
        table.forbid(role, ~is_unset & (values != 1), steps.rows, "true or false")
    check_propensities(steps)
    check_targets(steps)
    table.refuse_if_faulty()
