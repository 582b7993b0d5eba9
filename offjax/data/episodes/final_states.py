"""Logs with a row for each observation, in which an episode has one row more than it has steps.

In RLDS the last row has no action or reward. In Dreamer the first has none, since a row holds the action
and reward that led to it. DreamerV3 shifts only the reward. The empty cells are blanks or zeros.
"""

import numpy as np

from offjax.data.distinct import is_whole
from offjax.data.episodes import Layout
from offjax.data.episodes.steps import UNLIKELY, Steps, above, below


def fold_final_states(steps: Steps, layout: Layout) -> None:
    """Make each final row the next observation of the row above it, which takes over its flags."""
    table = steps.table
    blank, unpaid = table.blank("action")[steps.rows], np.nan_to_num(steps.reward) == 0
    tail = steps.last if table.has("first", "last") else steps.last | steps.ended
    head = np.roll(tail, 1)
    if layout == "auto" and not table.has("next_obs") and (head & tail).sum() <= 0.1 * tail.sum():
        if blank[head].all() and unpaid[head].all():
            layout = "dreamer"
        elif not blank.any():
            layout = _zero_filled_layout(
                steps, head, tail & steps.flag("last") if table.has("last") else tail
            )
    if layout == "dreamer":
        final, steps.action_rows = tail, np.roll(steps.rows, -1)
        steps.findings.notes.append("each row's action was read as the one that led to it")
    elif layout == "rlds":
        final = tail & (steps.flag("last") | steps.ended) if table.has("last") else tail
    else:
        final = blank & (steps.last | steps.ended | above(steps.ended & ~steps.last))
        head = np.roll(final | (steps.last | steps.ended) & ~below(final), 1)
    if layout == "dreamer" or (unpaid[head].all() and not unpaid[final].all()):
        steps.reward = np.roll(steps.reward, -1)
        steps.findings.notes.append("each row's reward was read as the one that led to it")
    elif layout != "rlds":
        final &= unpaid  # a reward with no action is a fault, which is reported later
    before = below(final) & ~steps.last
    steps.flags = {role: flag | before & below(flag) for role, flag in steps.flags.items()}
    steps.last = steps.last | before | final
    steps.drop(final, "final states, read as next observations", as_next_obs=True)


def _zero_filled_layout(steps: Steps, head: np.ndarray, tail: np.ndarray) -> Layout:
    """A zero may be a real action or reward, so the writer's own names for its columns count too."""
    table, unpaid = steps.table, np.nan_to_num(steps.reward) == 0
    zero = (steps.column("action") == 0).all(axis=1) & (not table.codings["action"].has_text)
    is_continuous = table.arrays["action"].shape[1] > 1 or not is_whole(table.arrays["action"])

    def is_filled(rows: np.ndarray) -> bool:
        """Whether these rows' actions are all zero, more than by chance."""
        return bool(rows.any() and zero[rows].all() and zero[~rows].mean() ** rows.sum() < UNLIKELY)

    def is_filled_alone(rows: np.ndarray) -> bool:
        return is_continuous and bool(np.array_equal(zero, rows) and unpaid[rows].all())

    says_last, says_first = table.is_named("last", "is_last"), table.is_named("first", "is_first")
    if is_filled_alone(tail) or (
        says_last and is_filled(tail) and (unpaid[tail].all() or unpaid[head].all())
    ):
        return "rlds"
    empty_heads = zero[head].all() and unpaid[head].all()
    if empty_heads and is_filled(head) and (says_first or (is_continuous and table.has("discount"))):
        return "dreamer"
    if says_last and unpaid[tail].all():
        return "rlds"
    if is_filled_alone(head) or (
        empty_heads and (says_first or table.has("discount")) and not unpaid[tail].all()
    ):
        reading = "so" if says_first else "as a real step"
        steps.findings.guess(
            f"each episode's first row has no action and no reward, as in Dreamer, and was read {reading}",
            "Pass --layout dreamer or --layout steps",
            "layout",
        )
        return "dreamer" if says_first else "auto"
    return "auto"
