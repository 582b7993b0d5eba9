"""A target that was scored elsewhere, so that its actions or probabilities are columns of the log.

They are appended to the observation. The target is then a function of the row like any other policy, even
if it saw more than the log shows.
"""

import dataclasses
from typing import Any

import numpy as np

from offjax.data.coding import Coding, Field
from offjax.data.distinct import is_whole
from offjax.data.episodes.steps import Steps
from offjax.data.readers.columns import words
from offjax.data.readers.table import TARGET
from offjax.errors import InputError

PROBABILITY_SLACK = 1e-2


@dataclasses.dataclass(frozen=True)
class ScoredTarget:
    """A policy that reads its answer from coded rows, also from those that a model simulates."""

    coding: Coding
    columns: slice  # of a coded row
    gives_probabilities: bool
    action_labels: tuple[str, ...] | None = None  # to which the probabilities belong, if they are named

    def __call__(self, obs: np.ndarray) -> Any:
        raw = self.coding.decode(np.asarray(obs)[:, self.columns])
        if not self.gives_probabilities:
            field, *others = self.coding.fields
            return self.coding.shown(raw) if others else np.array(field.shown(raw).tolist())
        positive = np.maximum(raw.astype(float), 0)
        positive[~positive.any(1)] = 1
        probabilities = positive / positive.sum(1, keepdims=True)
        return (
            dict(zip(self.action_labels, probabilities.T, strict=True))
            if self.action_labels
            else probabilities
        )


def target_roles(steps: Steps) -> list[str]:
    return [role for role in steps.table.arrays if role.startswith(TARGET)]


def check_targets(steps: Steps) -> None:
    table = steps.table
    for role in target_roles(steps):
        values, width = table.arrays[role], table.arrays["action"].shape[1]
        table.forbid(role, ~np.isfinite(values), steps.rows, "the target's action or probability")
        scores, name = values[steps.rows], ", ".join(table.sources[role])
        if values.shape[1] != width and width > 1:
            table.problems.append(
                f"{name} must hold an action of {width} numbers, but holds {values.shape[1]}"
            )
        elif values.shape[1] > width:
            improper = (scores < 0).any(1) | (abs(scores.sum(1) - 1) > PROBABILITY_SLACK)
            if improper.any():
                place = table.place(int(steps.rows[improper].min()))
                table.problems.append(f"the target's probabilities {name} in {place} do not sum to 1")
        elif (
            not is_whole(scores)
            and is_whole(table.arrays["action"][steps.acting])
            and (abs(scores - 0.5) <= 0.5).all()
        ):
            table.problems.append(
                f"{name} holds fractions, but the actions are whole; give the target's action, or a column "
                "of probabilities for every action"
            )


def scored_target(steps: Steps, role: str, first_column: int) -> tuple[ScoredTarget, np.ndarray]:
    """The target, and its coded columns for each of the table's rows."""
    table = steps.table
    coding, raw, actions = table.codings[role], table.arrays[role], table.codings["action"]
    raw = np.where(np.isfinite(raw), raw, raw[steps.rows[0]])  # in rows that are not used
    gives_probabilities, labels = coding.size > actions.size, None
    if gives_probabilities and actions.has_text:
        labels = _named_actions(coding, actions.fields[0].labels or ())
    elif coding.size == 1 and not coding.has_text and is_whole(raw):
        # As categories, so that a simulated row gives one of them and not something in between.
        levels, which = np.unique(raw[:, 0].astype(coding.dtype), return_inverse=True)
        field = Field(coding.fields[0].name, (), which.dtype, tuple(levels.tolist()))
        coding, raw = Coding((field,), ()), which[:, None]
    columns = slice(first_column, first_column + coding.width)
    return ScoredTarget(coding, columns, gives_probabilities, labels), coding.encode(raw)


def _named_actions(coding: Coding, labels: tuple[str, ...]) -> tuple[str, ...]:
    """The text action with which each column's name ends, as in `p_fluids`."""
    names = [field.name for field in coding.fields]
    by_length = sorted(labels, key=len, reverse=True)
    found = [
        next((one for one in by_length if words(name)[-len(words(one)) :] == words(one)), name)
        for name in names
    ]
    if len(names) != coding.size or len(set(found)) < len(found) or not set(labels) <= set(found):
        raise InputError(
            f"the names of the target's probabilities must end with the log's actions, "
            f"{', '.join(labels[:30])}, but are {', '.join(names[:30])}"
        )
    return tuple(found)
