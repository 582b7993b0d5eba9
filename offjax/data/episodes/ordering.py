"""The order of an episode's rows. A column gives it only if it behaves like a step or a time."""

import numpy as np

from offjax.data.distinct import is_whole
from offjax.data.episodes.repeats import drop_copies, is_regular, split_at_restarts, tell_repeats_apart
from offjax.data.episodes.steps import Steps, episode_numbers
from offjax.data.readers.table import Clock
from offjax.errors import InputError

IF_SHUFFLED = "Pass --starts or, if the rows are shuffled, add episode and step columns"


def order_rows(steps: Steps) -> None:
    table, given = steps.table, "step" in steps.table.given
    clocks = [_with_final_steps(steps, clock) for clock in table.clocks]
    doubted = [clock.name for clock in clocks if _is_blank_and_disordered(steps, clock)]
    clocks = [clock for clock in clocks if given or not np.isnan(clock.values[steps.rows]).any()]
    for clock in _unambiguous(steps, clocks):
        if np.isnan(clock.values[steps.rows]).any():
            row = steps.rows[np.isnan(clock.values[steps.rows])].min()
            table.problems.append(
                f"column {clock.name!r} in {table.place(row)} is no number or time, but must be the step"
            )
            return
        follow = _follow_within_ids if table.has("episode") else _follow_stream
        if used := follow(steps, clock, given):
            steps.step, table.sources["step"] = clock.values[steps.rows], [clock.name]
            steps.counts_steps = not clock.is_time
            return
        doubted += [clock.name] if used is None else []
    for name in doubted[:1]:
        remedy = f"--column step={name}" if table.has("episode") else "--column episode=NAME"
        steps.findings.guess(
            f"the rows are not in order of {name!r}, and were left as they are",
            f"Pass {remedy} if they are shuffled, or --column step= if it is not the step",
            "columns",
            *([] if table.has("episode") else ["starts"]),
        )
    if table.has("file") and not table.has("episode", "next_obs"):
        steps.end_at(np.diff(steps.column("file"), append=-1) != 0)


def check_steps(steps: Steps) -> None:
    """A count of steps shows rows that are missing within an episode or at its start."""
    if steps.step is None or not steps.counts_steps:
        return
    step, first, inner = steps.step.astype(float), np.roll(steps.last, 1), ~steps.last
    stride, episodes = np.roll(step, -1) - step, int(steps.last.sum())
    if (stride[inner] == 1).sum() > inner.sum() / 2:  # a clock may have any stride
        gaps = inner & (stride >= 2)
        steps.following[gaps] = -1
        holed = len(np.unique(np.cumsum(first)[gaps]))
        advice = "Restore the missing rows, or pass --column step= if none are missing"
        steps.findings.fault(
            holed, episodes, "skip steps, so their logged returns are short", advice, "columns"
        )
    runs_on = (stride[steps.last] > 0).mean() > 0.9  # one count for the whole log
    if (step == step.min()).sum() > 1 and not runs_on:
        fault = f"begin after step {step.min():g}, and were read as starting there"
        steps.findings.fault(int((step[first] > step.min()).sum()), episodes, fault, IF_SHUFFLED, "starts")


def _is_blank_and_disordered(steps: Steps, clock: Clock) -> bool:
    """A clock with blanks cannot order the rows, but can show that they are not in order."""
    values = clock.values[steps.rows]
    if not (blank := np.isnan(values)).any() or blank.all():
        return False
    falls = (np.roll(values, -1) < values) & ~(steps.last | steps.ended)
    return bool(falls.any() and (clock.is_time or _could_count(values[~blank])))


def _with_final_steps(steps: Steps, clock: Clock) -> Clock:
    """A final state, which has no action, may have no step either. It comes after its episode's others."""
    values = clock.values[steps.rows]
    final = np.isnan(values) & steps.table.blank("action")[steps.rows]
    if not final.any() or not steps.table.has("episode"):
        return clock
    latest = np.fmax.reduceat(values, np.flatnonzero(np.roll(steps.last, 1)))
    filled = clock.values.copy()
    filled[steps.rows[final]] = np.maximum(latest + 1, np.nextafter(latest, np.inf))[
        episode_numbers(steps.last)[final]
    ]
    return clock._replace(values=filled)


def _unambiguous(steps: Steps, clocks: list[Clock]) -> list[Clock]:
    """01/02/2024 can be read in two ways, which matters only if neither leaves the rows as they are."""
    readings = {clock.name: [one for one in clocks if one.name == clock.name] for clock in clocks}
    chosen: list[Clock] = []
    for name, (first, *others) in readings.items():
        for other in others:
            orders = [
                np.lexsort((clock.values[steps.rows], episode_numbers(steps.last)))
                for clock in (first, other)
            ]
            if (np.diff(orders[1]) == 1).all():
                first = other
            elif (np.diff(orders[0]) != 1).any() and (orders[0] != orders[1]).any() and not chosen:
                raise InputError(
                    f"the dates in column {name!r} may have the day or the month first, which changes the "
                    "order of the steps; write them as in 2024-02-01"
                )
        chosen.append(first)
    return chosen


def _follow_stream(steps: Steps, clock: Clock, given: bool) -> bool | None:
    """With no ids, the rows stay in order, and an episode ends where the clock falls back. None is doubt."""
    values = clock.values[steps.rows].astype(float)
    inner, stride = ~(steps.last | steps.ended), np.roll(values, -1) - values
    rising = (stride[inner] > 0).mean() if inner.any() else 0.0
    restarts = (stride < 0) & (np.roll(values, -1) == values.min())
    if clock.is_time:
        behaves = rising > 0.6 or ((stride[inner] >= 0).all() and rising > 0)
    else:
        behaves = (rising >= 0.5 and ((stride > 0) | restarts)[inner].all()) or is_regular(stride[inner])
    if given or behaves:
        steps.end_at(stride < 0)
        return True
    if not (inner.any() and np.ptp(values) and (clock.is_time or _could_count(values))):
        return False
    spacing = steps.spacing()
    return False if spacing.step < spacing.random / 2 else None  # shuffled rows would not lie close together


def _follow_within_ids(steps: Steps, clock: Clock, given: bool) -> bool | None:
    """Sort each id's rows, unless the end flags or next observations speak against it. None is doubt."""
    values, inner = clock.values[steps.rows], ~steps.last
    if (np.roll(values, -1) > values)[inner].all():
        return True
    if (np.roll(values, -1) == values)[inner].all():
        return given
    order = np.lexsort((values, episode_numbers(steps.last)))
    stride = np.diff(values[order].astype(float), append=0)
    ties = inner & (stride == 0)
    is_clock = given or clock.is_time or is_regular(stride[inner & ~ties])
    if ties.any() and is_clock and drop_copies(steps, values, order):
        return _follow_within_ids(steps, clock, True)
    if ties.any() and not clock.is_time and split_at_restarts(steps, values, given):
        return True
    if ties.any() and tell_repeats_apart(steps, values, order, given):
        return _follow_within_ids(steps, clock, True)
    before, after = steps.contradictions(np.arange(len(steps))), steps.contradictions(order)
    was_sorted = (np.diff(order) == 1).all()
    if not given and after > before:
        return False
    # A time with some other name, such as that of the next visit, does not overrule rows that lie together.
    is_trusted = clock.is_time and (clock.is_named or not steps.adjacent[inner].all())
    if not (given or is_trusted or is_regular(stride[inner]) or after < before / 2):
        return False if was_sorted else None
    steps.reorder(order, steps.last)
    # A coarse time may tie now and then, in rows that are in order anyway.
    if not steps.table.has("next_obs") and not (was_sorted and clock.is_time and ties.mean() < 0.25):
        steps.findings.fault(
            len(np.unique(episode_numbers(steps.last)[ties])),
            int(steps.last.sum()),
            f"have rows with the same {clock.name!r}, which were left in the file's order",
            "Pass --column agent=NAME if several agents share an id, or --column step= if all is in order",
            "columns",
        )
    return True


def _could_count(values: np.ndarray) -> bool:
    """Every episode passes the first step, so no later one is much more common."""
    if values.min() not in (0, 1) or not 2 <= values.max() < len(values) or not is_whole(values):
        return False
    counts = np.bincount(values.astype(int))[int(values.min()) :]
    return bool(counts[0] >= 0.9 * counts.max() and counts[0] > 1)
