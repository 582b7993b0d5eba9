"""Whether each episode's end is a termination or a time limit."""

import numpy as np

from offjax.data.distinct import distinct, index_in, row_ids
from offjax.data.episodes import Ends
from offjax.data.episodes.steps import Steps, below, steps_within

# Rows before time limits are dropped only if that changes the logged rewards by less than this share.
NEGLIGIBLE_REWARD = 0.02


def read_discount(steps: Steps) -> None:
    """A discount of 0 is a termination. A shop's discount is not."""
    table = steps.table
    if not table.has("discount"):
        return
    discount = steps.column("discount")
    zero, others = discount == 0, discount[(discount != 0) & ~np.isnan(discount)]
    behaves = bool(len(others)) and np.ptp(others.astype(float)) == 0 and 0.5 < others[0] <= 1
    if table.has("episode", "done", "first", "last"):
        is_end = steps.last | below(steps.last) | steps.ended | zero & below(zero)
        behaves = behaves and is_end[zero].all()
    if table.has("terminated") or not (behaves or "discount" in table.given):
        table.ignore("discount")
        return
    is_confirmed = table.has("episode", "done", "first", "last", "next_obs") or "discount" in table.given
    if not is_confirmed and (zero & below(zero)).sum() > zero.sum() / 4:
        name = table.sources["discount"][0]
        steps.findings.guess(
            f"each 0 in {name!r} was read as a termination",
            f"Pass --column discount={name} to confirm, or --column discount= if it is something else",
            "columns",
        )
    steps.flags["terminated"] = zero
    if "done" in steps.flags and "truncated" not in steps.flags:
        steps.flags["truncated"] = steps.flags["done"] & ~zero


def read_ends(steps: Steps, ends: Ends, time_limit: int | None) -> None:
    """Old logs flag time limits as terminations. Unless one is named so, a pile of lengths shows them."""
    roles, length = steps.flags.keys(), steps_within(steps.last) + 1
    if "terminated" in roles:
        steps.terminated = steps.flag("terminated") & steps.last
    else:
        steps.terminated = (steps.flag("done") if "done" in roles else steps.last) & ~steps.flag("truncated")
    if {"terminated", "truncated"} <= roles:
        return
    if ends == "time-limit":
        steps.terminated[:] = False
    elif time_limit is not None:
        steps.terminated &= length < time_limit
    elif (
        ends == "auto"
        and steps.terminated.any()
        and not ("terminated" in roles or {"done", "truncated"} <= roles)
    ):
        _guess_ends(steps, length)


def _guess_ends(steps: Steps, length: np.ndarray) -> None:
    counts = np.bincount(length[steps.terminated])
    limit = len(counts) - 1
    longest = steps.terminated & (length == limit)
    has_flag = "done" in steps.flags
    piled = counts[-1] >= 2 + 3 * counts[-6:-1].mean() or (not has_flag and steps.last.sum() == 1)
    if piled and "truncated" not in steps.flags and _goes_on_from(steps, longest):
        steps.terminated &= ~longest
        steps.findings.guess(
            f"the log does not say whether its {counts[-1]:,} ends after {limit:,} steps are time limits, "
            "and they were read so",
            f"Pass --time-limit {limit} to confirm, or --ends terminal",
            "time_limit",
            "ends",
            step=limit,
        )
    elif has_flag or limit == 1:
        steps.findings.notes.append(
            "no episode length looks like a time limit, so ends were read as terminations"
        )
    else:
        steps.findings.guess(
            "the log does not say whether its episodes terminated or were cut, and they were read as "
            "terminated",
            "Pass --ends terminal to confirm, or --ends time-limit",
            "ends",
            step=int(np.median(length[steps.terminated])),
        )


def _goes_on_from(steps: Steps, ends: np.ndarray) -> bool:
    """False if these ends are a place of their own: states that recur, but only at ends."""
    if steps.last.all():
        return False
    obs = steps.table.arrays["obs"]
    states = distinct(obs[steps.rows[ends]])
    return len(states) > ends.sum() / 2 or bool((index_in(states, obs[steps.rows[~steps.last]]) >= 0).any())


def keep_final_rewards(steps: Steps, has_next: np.ndarray, ends: Ends) -> None:
    """A row before a time limit is no transition without its next observation, and is dropped.

    If it pays unlike the row above it, that would lose a score paid at the end. It is read as a termination.
    """
    cut = steps.last & ~has_next & ~steps.terminated
    inner = ~steps.last & ~np.roll(steps.last, 1)
    paired = cut & ~np.roll(steps.last, 1)
    if not paired.any():
        return
    total = abs(steps.reward).sum()

    def differs(surprise: np.ndarray, usual: np.ndarray) -> bool:
        noise = 4 * usual.std() * np.sqrt(len(surprise)) if len(usual) else 0.0
        return abs(surprise.sum()) > max(noise, NEGLIGIBLE_REWARD * total)

    changes = [np.diff(reward, prepend=0) for reward in (steps.reward, abs(steps.reward))]
    if not any(differs(change[paired], change[inner]) for change in changes):
        return
    # Nothing is lost if the same states and actions pay as much in rows that are kept.
    pair = row_ids(np.hstack([steps.column("obs"), steps.column("action")]))
    visits, paid = (np.bincount(pair, weights) for weights in (~cut, steps.reward * ~cut))
    surprise = steps.reward - (paid / np.maximum(visits, 1))[pair]
    if (visits[pair[cut]] > 0).mean() > 0.95 and not differs(surprise[cut], surprise[~cut]):
        return
    steps.terminated = steps.terminated | cut
    if ends != "terminal":
        length = int(steps_within(steps.last)[cut].min()) + 1
        steps.findings.guess(
            f"{cut.sum():,} rows before time limits pay unlike the others, and the log does not show what "
            "follows them, so they were read as terminations",
            f"Pass --horizon {length} or --ends terminal to confirm, or add the next observations",
            "horizon",
            "ends",
            step=length,
        )
