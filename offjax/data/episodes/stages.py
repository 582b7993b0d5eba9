"""From a table's rows to episodes: the stages in their order."""

import numpy as np

from offjax.data.coding import Coding, Field
from offjax.data.episodes import Ends, Layout
from offjax.data.episodes.autoresets import read_autoresets
from offjax.data.episodes.checks import check_cells, fill_rewards_before_the_end
from offjax.data.episodes.ends import read_discount, read_ends
from offjax.data.episodes.final_states import fold_final_states
from offjax.data.episodes.grouping import group_rows
from offjax.data.episodes.ordering import check_steps, order_rows
from offjax.data.episodes.padding import drop_after_ends, drop_masked, drop_zero_padding
from offjax.data.episodes.splitting import doubt_hidden_ends, read_markers, split_at_ends
from offjax.data.episodes.steps import Steps, steps_within
from offjax.data.readers.table import Table
from offjax.errors import InputError


def find_episodes(table: Table, ends: Ends, time_limit: int | None, layout: Layout) -> Steps:
    steps = _without_blank_rows(table)
    group_rows(steps)
    drop_masked(steps)
    _require_rows(steps)
    order_rows(steps)
    read_markers(steps)
    read_discount(steps)
    if layout == "auto":
        drop_zero_padding(steps)
    fold_final_states(steps, layout)
    _require_rows(steps)
    if layout != "steps":
        drop_after_ends(steps)
    fill_rewards_before_the_end(steps)
    check_cells(steps)
    read_autoresets(steps, layout)
    split_at_ends(steps)
    if time_limit is not None:
        steps.end_at((steps_within(steps.last) + 1) % time_limit == 0)
    elif ends == "auto" and doubt_hidden_ends(steps):
        ends = "time-limit"
    check_steps(steps)
    read_ends(steps, ends, time_limit)
    if not steps.uses_agent:
        table.ignore("agent")
    return steps


def find_decisions(table: Table) -> Steps:
    """A bandit's log, in which each row is an episode."""
    if not table.has("obs"):
        if (others := table.unused) and "obs" not in table.given:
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
    check_cells(steps)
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
