"""A vector environment resets by itself, in one of two ways that Gymnasium names.

At the next step: the row after an end goes from the final observation to a start, and pays nothing.
At the same step: an end's next observation is already the new start.
"""

import numpy as np

from offjax.data.distinct import distinct, index_in
from offjax.data.episodes import Layout
from offjax.data.episodes.steps import UNLIKELY, Steps, above, below

LEAP = 3  # a reset moves the observation at least so many times as far as a step does


def read_autoresets(steps: Steps, layout: Layout) -> None:
    after = above(steps.ended) & ~steps.opens
    resets = after & (steps.reward == 0) & ~steps.ended
    if layout == "auto" and after.any():
        may_be_resets = resets.sum() >= 0.95 * after.sum() and _begin_at_final_states(steps, after)
        if may_be_resets and (_alone_unpaid(steps, after) or _lead_to_starts(steps, after)):
            layout = "next-step"
        elif steps.table.has("next_obs"):
            layout = _read_ends_that_lead_on(steps, after, may_be_resets)
    if layout == "next-step":
        steps.last = steps.last | below(resets) | resets
        steps.drop(resets, "resets of a vector environment, after an episode's end", as_next_obs=True)
    elif layout == "same-step" and (cut := steps.ended & ~steps.flag("terminated")).any():
        steps.trusts_next_obs &= ~cut
        steps.findings.notes.append("an end's next observation is the next episode's start, and was not used")


def _begin_at_final_states(steps: Steps, after: np.ndarray) -> bool:
    """True if the log has no next observations to show otherwise."""
    arrays = steps.table.arrays
    if "next_obs" not in arrays:
        return True
    finals = arrays["next_obs"][steps.rows[steps.ended]]
    return bool((index_in(finals, arrays["obs"][steps.rows[after]]) >= 0).mean() > 0.9)


def _alone_unpaid(steps: Steps, after: np.ndarray) -> bool:
    """Whether other rows often pay or end, also some that are surely starts, but never those after ends."""
    acts = (steps.reward != 0) | steps.ended
    chance = (1 - acts[~after].mean()) ** after.sum()
    starts_act = acts[steps.opens].all() or (acts[steps.opens].any() and after.sum() > 20 * steps.opens.sum())
    return bool(starts_act and not acts[after].any() and chance < UNLIKELY)


def _lead_to_starts(steps: Steps, after: np.ndarray) -> bool:
    """Whether the rows after ends leap, or go from states of their own to one that is surely a start."""
    table, spacing, has_next = steps.table, steps.spacing(), steps.table.has("next_obs")
    leaving, ending = steps.move(after, has_next), steps.move(below(after), has_next)
    if after.sum() >= 3 and leaving > max(LEAP * ending, LEAP * spacing.step, spacing.random / 2) > 0:
        return True
    obs, at = table.arrays["obs"], np.flatnonzero(after[:-1])
    led_to = table.arrays["next_obs"][steps.rows[at]] if has_next else obs[steps.rows[at + 1]]
    starts = obs[steps.rows[steps.opens]]
    if len(at) < 3 or (index_in(led_to, starts) < 0).all():
        return False
    if (
        len(at) >= 10
        and len(distinct(led_to)) == 1
        and (index_in(starts, obs[steps.rows[at]]) >= 0).mean() < 0.5
    ):
        return True
    # A state in which episodes terminate is one from which no real row begins.
    suspects = after & above(steps.finished)
    states = distinct(obs[steps.rows[suspects if suspects.any() else after]])
    return len(states) <= after.sum() / 2 and bool((index_in(states, obs[steps.rows[~after]]) < 0).all())


def _read_ends_that_lead_on(steps: Steps, after: np.ndarray, may_be_resets: bool) -> Layout:
    """An end's next observation should not be the following episode's first."""
    ends, leads_on, spacing = below(after), ~steps.jumps(), steps.spacing()
    if not spacing.random:  # nearly every row leads to every other
        return "auto"
    obs = steps.table.arrays["obs"]
    if leads_on[ends].mean() > 0.9:
        ending, leaving = steps.move(ends, True), steps.move(after, True)
        leap = ending > LEAP * max(leaving, spacing.step) > 0
        known = index_in(obs[steps.rows[steps.opens]], obs[steps.rows[after]]) >= 0
        are_starts = not may_be_resets or known.mean() > 0.5 or (known.any() and ending > leaving)
        if leap or (are_starts and steps.finished[ends].any()):
            return "same-step"
        if not are_starts:
            steps.findings.guess(
                "the rows after ends pay nothing and begin where the ends led, and were read as real steps",
                "Pass --layout next-step if they are a vector environment's resets, or --layout steps if not",
                "layout",
            )
            return "auto"
    cuts = ends & ~steps.finished
    if cuts.sum() >= 3 and leads_on[cuts].mean() > 0.9 and not steps.table.has("episode"):
        steps.findings.guess(
            "the time limits lead straight to the rows after them, which were read as starts all the same",
            "Pass --layout steps to confirm, --starts if they are not starts, or --layout same-step if their "
            "next observations come after a reset",
            "layout",
            "starts",
        )
    return "auto"
