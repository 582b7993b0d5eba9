"""Where episodes end, and whether the file's ids, flags and next observations agree on it."""

import numpy as np

from offjax.data.audit import NEGLIGIBLE_EPISODES
from offjax.data.episodes.ordering import IF_SHUFFLED
from offjax.data.episodes.steps import Steps, episode_numbers, steps_within

# A stretch without ends that is longer than this may hide time limits.
MIN_USUAL_LIMIT = 100


def read_markers(steps: Steps) -> None:
    """Flags on an episode's first or last row."""
    table = steps.table
    if table.has("first") and "first" not in table.given:
        values = steps.column("first")
        opens_ids = not table.has("episode") or steps.flag("first")[np.roll(steps.last, 1)].mean() > 0.9
        if not (np.isin(values, (0, 1)).all() and values.any() and opens_ids):
            table.ignore("first")
            del steps.flags["first"]
    steps.end_at(steps.flag("last") | np.roll(steps.flag("first"), -1))


def split_at_ends(steps: Steps) -> None:
    """End an episode at each flag, and say where the file's ids, flags and next observations disagree."""
    table, findings = steps.table, steps.findings
    jumps = steps.jumps() & ~(steps.last | steps.ended)
    if table.has("episode"):
        # An id that resumes further down the file, or whose step starts again, was merely used twice.
        again = np.zeros(len(steps), bool) if steps.step is None else np.roll(steps.step, -1) <= steps.step
        inside = steps.ended & ~steps.last & steps.adjacent & ~again
        name = table.sources.get("episode", ["NAME"])[0]
        findings.fault(
            int(inside.sum()),
            int(steps.last.sum()),
            "begin after an end flag within another's id",
            f"Pass --column env={name} if an id holds several episodes, or leave the flag out, "
            "as in --column done=",
            "columns",
        )
    steps.end_at(steps.ended)
    if table.has("episode", "first", "last"):
        if steps.step is not None and steps.counts_steps:
            jumps &= np.roll(steps.step, -1) - steps.step <= np.median(np.diff(steps.step))
        broken = len(np.unique(episode_numbers(steps.last)[jumps]))
        fault = "have rows that do not lead to the next"
        findings.fault(broken, int(steps.last.sum()), fault, IF_SHUFFLED, "starts")
    elif jumps.any():
        steps.end_at(jumps)
        lengths = steps_within(steps.last)[jumps]
        finding = (
            f"{jumps.sum():,} rows do not lead to the row below them, and each was read as an episode's last"
        )
        # Time limits cut at one length. Missing rows cut anywhere.
        are_limits = np.bincount(lengths).max() > 0.8 * len(lengths) and np.median(lengths) > 0
        if are_limits or jumps.sum() <= NEGLIGIBLE_EPISODES * steps.last.sum():
            findings.notes.append(finding)
        else:
            findings.guess(finding, IF_SHUFFLED, "starts")


def doubt_hidden_ends(steps: Steps) -> bool:
    """True if the log has no ends at all, so that it merely stops."""
    table, longest = steps.table, int(steps_within(steps.last).max()) + 1
    if table.has("episode", "env", "first", "last", "next_obs") or steps.flags.keys() & {"truncated", "done"}:
        return False
    if not steps.flags and steps.last.sum() == 1 and longest > 1:
        steps.findings.guess(
            f"nothing in the log marks episodes or ends, so its {longest:,} rows were read as one episode",
            "Pass --bandit if each row is one decision, --column episode=NAME, --time-limit STEPS, or "
            "--ends time-limit to confirm",
            *("bandit", "columns", "time_limit", "ends"),
        )
        return True
    if longest > MIN_USUAL_LIMIT and steps.step is None and not table.has("file"):
        steps.findings.guess(
            f"nothing in the log marks time limits, and {longest:,} rows were read as one episode",
            "Pass --time-limit STEPS if there was one, or --ends terminal if not",
            "time_limit",
            "ends",
        )
    return False
