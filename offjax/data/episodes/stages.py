"""From a table's rows to episodes: the stages in their order, and the checks that they agree."""

import numpy as np

from offjax.data.audit import NEGLIGIBLE_EPISODES
from offjax.data.coding import Coding, Field
from offjax.data.episodes import Ends, Layout
from offjax.data.episodes.autoresets import read_autoresets
from offjax.data.episodes.ends import read_discount, read_ends
from offjax.data.episodes.final_states import fold_final_states
from offjax.data.episodes.grouping import group_rows
from offjax.data.episodes.ordering import IF_SHUFFLED, check_steps, order_rows
from offjax.data.episodes.padding import drop_after_ends, drop_masked, drop_zero_padding
from offjax.data.episodes.steps import Steps, episode_numbers, steps_within
from offjax.data.propensities import check_propensities
from offjax.data.readers.table import FLAGS, Table
from offjax.data.scores import check_targets
from offjax.errors import InputError

# A stretch without ends that is longer than this may hide time limits.
MIN_USUAL_LIMIT = 100


def find_episodes(table: Table, ends: Ends, time_limit: int | None, layout: Layout) -> Steps:
    steps = _without_blank_rows(table)
    group_rows(steps)
    drop_masked(steps)
    _require_rows(steps)
    order_rows(steps)
    _read_markers(steps)
    read_discount(steps)
    if layout == "auto":
        drop_zero_padding(steps)
    fold_final_states(steps, layout)
    _require_rows(steps)
    if layout != "steps":
        drop_after_ends(steps)
    _fill_rewards_before_the_end(steps)
    _check_cells(steps)
    read_autoresets(steps, layout)
    _split(steps)
    if time_limit is not None:
        steps.end_at((steps_within(steps.last) + 1) % time_limit == 0)
    elif ends == "auto" and _doubt_hidden_ends(steps):
        ends = "time-limit"
    check_steps(steps)
    read_ends(steps, ends, time_limit)
    if not steps.uses_agent:
        table.ignore("agent")
    return steps


def find_decisions(table: Table) -> Steps:
    """A bandit's log, in which each row is an episode."""
    if not table.has("obs"):
        used = {name for names in table.sources.values() for name in names}
        if (
            others := [name for name in table.names if name and name not in used]
        ) and "obs" not in table.given:
            table.findings.guess(
                f"the log was read as having no context, though it has {', '.join(others[:8])}",
                "Pass --column obs=NAME,... for whatever the logger saw, or --column obs= to confirm",
                "columns",
            )
        table.arrays["obs"] = np.zeros((len(table), 1), int)
        table.codings["obs"] = Coding((Field("obs", (), np.dtype(int)),), ())
    steps = _without_blank_rows(table, ("action", "reward"))
    steps.end_at(np.ones(len(steps), bool))
    steps.terminated = steps.last
    _check_cells(steps)
    return steps


def _without_blank_rows(table: Table, roles: tuple[str, ...] = ("obs", "action", "reward")) -> Steps:
    steps = Steps(table)
    steps.drop(np.logical_and.reduce([table.blank(role) for role in roles]), "blank")
    _require_rows(steps)
    if len(steps) < len(table):  # a blank row does not part the rows around it
        steps.reorder(np.arange(len(steps)), steps.last)
    return steps


def _require_rows(steps: Steps) -> None:
    if not len(steps):
        steps.table.refuse_if_faulty()
        raise InputError("the log has no row with an action and a reward")


def _read_markers(steps: Steps) -> None:
    """Flags on an episode's first or last row."""
    table = steps.table
    if table.has("first") and "first" not in table.given:
        values = steps.column("first")
        opens_ids = not table.has("episode") or steps.flag("first")[np.roll(steps.last, 1)].mean() > 0.9
        if not (np.isin(values, (0, 1)).all() and values.any() and opens_ids):
            table.ignore("first")
            del steps.flags["first"]
    steps.end_at(steps.flag("last") | np.roll(steps.flag("first"), -1))


def _fill_rewards_before_the_end(steps: Steps) -> None:
    """An outcome is often written only on the last row. An episode that was cut has none."""
    blank, ends = np.isnan(steps.reward), steps.last | steps.ended
    if blank[~ends].all() and not ends.all() and not blank.all():
        is_open = ~steps.finished if steps.flags.keys() & {"terminated", "done"} else ~ends | steps.ended
        steps.reward[blank & is_open] = 0
        steps.findings.notes.append("rewards are blank until an episode's end, and were read as 0 there")


def _check_cells(steps: Steps) -> None:
    table = steps.table
    for role, rows in (("obs", steps.rows), ("next_obs", steps.rows[~steps.finished])):
        if table.has(role):
            table.forbid(role, np.isinf(table.arrays[role]), rows, "finite or blank")
    need = "an action" if table.codings["action"].has_text else "a finite number"
    table.forbid("action", ~np.isfinite(table.arrays["action"]), steps.acting, need)
    if not (finite := np.isfinite(steps.reward)).all():
        shifted = np.isfinite(steps.column("reward")[~finite])
        rows = np.where(shifted, steps.following[~finite], steps.rows[~finite])
        table.forbid("reward", ~np.isfinite(table.arrays["reward"]), rows, "a finite number")
    for role in filter(table.has, FLAGS):
        values = table.arrays[role]
        # A flag is often left blank where it is not set.
        table.forbid(
            role,
            (values != 0) & (values != 1) & ~(np.isnan(values) & ~(values == 0).any()),
            steps.rows,
            "true or false",
        )
    check_propensities(steps)
    check_targets(steps)
    table.refuse_if_faulty()


def _split(steps: Steps) -> None:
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
    if table.has("episode", "first", "last") or steps.step is not None:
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


def _doubt_hidden_ends(steps: Steps) -> bool:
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
