"""Steps that repeat within an id: the id was used again, or several agents share it, or rows were copied."""

import numpy as np

from offjax.data.distinct import row_ids
from offjax.data.episodes.grouping import split_by
from offjax.data.episodes.steps import Steps, above, episode_numbers, steps_within


def is_regular(strides: np.ndarray) -> bool:
    """Whether most of them are the same step forwards."""
    usual = np.median(strides) if len(strides) else 0
    return bool(usual > 0 and np.isclose(strides, usual, 1e-3).mean() > 0.75)


def split_at_restarts(steps: Steps, step: np.ndarray, given: bool) -> bool:
    """True if the step rises all the way, except where it starts again."""
    stride, inner = np.diff(step.astype(float), append=0), ~steps.last
    restarts = inner & (stride <= 0) & ((np.roll(step, -1) == step.min()) | steps.ended)
    rises = stride[inner & ~restarts]
    if not (rises > 0).all() or not (given or (len(rises) >= restarts.sum() and is_regular(rises))):
        return False
    if not given:
        steps.findings.fault(
            int((restarts & ~steps.ended & steps.adjacent & ~steps.jumps()).sum()),
            int(steps.last.sum()),
            "begin where the step falls back within an id",
            "Pass --column step=NAME to confirm, or --column step= if it is not the step",
            "columns",
        )
    steps.end_at(restarts)
    return True


def tell_repeats_apart(steps: Steps, step: np.ndarray, order: np.ndarray, given: bool) -> bool:
    """`order` sorts the rows by step. False if the repeats do not seem to be those of several agents."""
    table, stride = steps.table, np.diff(step[order].astype(float), append=0)
    repeats = ~steps.last & (stride == 0)
    earlier, later = order[repeats], order[above(repeats)]
    if table.has("agent") and (steps.column("agent")[earlier] != steps.column("agent")[later]).mean() > 0.5:
        split_by(steps, steps.column("agent"))
        steps.uses_agent = True
        return True
    if not (given or is_regular(stride[~steps.last & ~repeats])):
        return False
    sizes = np.bincount(episode_numbers(~repeats))
    is_even = np.bincount(sizes)[2:].max() > 0.8 * len(sizes) and len(sizes) > steps.last.sum()
    # Each agent's rows end with a flag of their own, which contradicts the id unless the agents are split.
    if not (
        is_even
        or (repeats.mean() > 0.25 and steps.contradictions(np.arange(len(steps))) >= steps.last.sum() / 2)
    ):
        return False
    turn = np.zeros(len(steps), int)
    turn[order] = steps_within(~repeats)
    split_by(steps, turn[:, None])
    steps.findings.guess(
        "steps repeat within an episode id, and were read as those of agents that keep their turns",
        "Pass --column agent=NAME to tell them apart",
        "columns",
    )
    return True


def drop_copies(steps: Steps, step: np.ndarray, order: np.ndarray) -> bool:
    """True if each repeat is the same row once or twice more, as when exports overlap."""
    repeats = ~steps.last & (np.diff(step[order], append=step[0]) == 0)
    earlier, later = order[repeats], order[above(repeats)]
    if steps_within(~repeats).max() > 2 or steps.table.has("agent"):
        return False
    both = np.concatenate([earlier, later])
    cells = [steps.table.arrays[role][steps.rows[both]] for role in ("obs", "action", "reward")]
    ids = row_ids(np.column_stack([*cells, steps.ended[both]]))
    if (ids[: len(earlier)] != ids[len(earlier) :]).any():
        return False
    steps.drop(np.isin(np.arange(len(steps)), later), "copies of another row")
    steps.reorder(np.arange(len(steps)), steps.last)
    return True
