"""A table's rows while they are made into episodes: the state that each stage of reading refines."""

from typing import NamedTuple

import numpy as np

from offjax.data.readers.table import FLAGS, Table

CHUNK_VALUES = 1 << 18
SAMPLE_ROWS = 2000
UNLIKELY = 1e-3  # a pattern that chance would give less often than this is taken as the writer's


def steps_within(last: np.ndarray) -> np.ndarray:
    """Each row's index in its episode, given the mask of episodes' last rows."""
    index = np.arange(len(last))
    return index - np.maximum.accumulate(np.where(np.roll(last, 1), index, 0))


def episode_numbers(last: np.ndarray) -> np.ndarray:
    return np.cumsum(last) - last


def above(mask: np.ndarray) -> np.ndarray:
    """For each row, the entry of the row above it."""
    return np.append(False, mask[:-1])


def below(mask: np.ndarray) -> np.ndarray:
    return np.append(mask[1:], False)


class Spacing(NamedTuple):
    """Median distances between observations."""

    step: float  # from one to the next
    random: float  # between any two


class Steps:
    """The rows that are left, in order. Every array here has an entry for each of them."""

    def __init__(self, table: Table) -> None:
        self.table, self.findings = table, table.findings
        self.rows = np.arange(len(table))  # in the table
        self.action_rows: np.ndarray | None = None  # where the table has each action in another row
        self.reward = table.arrays["reward"].astype(float)
        self.flags = {role: table.arrays[role] == 1 for role in FLAGS if table.has(role)}
        self.last = self.rows == len(table) - 1  # of an episode, as far as is known
        self.opens = self.rows == 0  # the first of an environment's rows, which is surely a start
        self.following = np.where(self.last, -1, self.rows + 1)  # the row with the next observation
        self.trusts_next_obs = np.full(len(table), table.has("next_obs"))
        self.step: np.ndarray | None = None
        self.counts_steps = False  # whether `step` is a number and not a time
        self.uses_agent = False
        self.terminated = np.zeros(len(table), bool)

    def __len__(self) -> int:
        return len(self.rows)

    def flag(self, role: str) -> np.ndarray:
        return self.flags[role] if role in self.flags else np.zeros(len(self), bool)

    def column(self, role: str) -> np.ndarray:
        return self.table.arrays[role][self.rows]

    @property
    def acting(self) -> np.ndarray:
        """The table's rows that hold the actions."""
        return self.rows if self.action_rows is None else self.action_rows

    @property
    def finished(self) -> np.ndarray:
        """Flagged as an end that may be a termination."""
        return self.flag("terminated") | self.flag("done")

    @property
    def ended(self) -> np.ndarray:
        return self.finished | self.flag("truncated")

    @property
    def adjacent(self) -> np.ndarray:
        """Whether the row below each is also the next in the file."""
        return np.roll(self.rows, -1) == self.rows + 1

    def contradictions(self, order: np.ndarray) -> int:
        """How many rows, in this order, would end their episode too early or not lead to the next."""
        return int(((self.ended[order] | self.jumps(self.rows[order])) & ~self.last).sum())

    def reorder(self, order: np.ndarray, last: np.ndarray) -> None:
        opens = self.opens
        self._take(order)
        self.opens = opens
        self.last, self.following = last, np.where(last, -1, np.roll(self.rows, -1))

    def end_at(self, ends: np.ndarray) -> None:
        self.following[ends & ~self.last] = -1
        self.last = self.last | ends

    def drop(self, unwanted: np.ndarray, reason: str, as_next_obs: bool = False) -> None:
        """A row above one of these no longer leads to it, unless they serve `as_next_obs`."""
        if not unwanted.any():
            return
        self.findings.dropped[reason] = self.findings.dropped.get(reason, 0) + int(unwanted.sum())
        if not as_next_obs:
            self.following[below(unwanted) & ~self.last] = -1
        episode, stream = episode_numbers(self.last)[~unwanted], np.cumsum(self.opens)[~unwanted]
        self._take(~unwanted)
        self.last = np.diff(episode, append=-1) != 0
        self.opens = np.diff(stream, prepend=0) != 0

    def _take(self, index: np.ndarray) -> None:
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                setattr(self, name, values[index])
        self.flags = {role: flag[index] for role, flag in self.flags.items()}

    def jumps(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Whether each of the table's `rows`, by default those here, fails to lead to the one after it."""
        rows = self.rows if rows is None else rows
        jumps = np.zeros(len(rows), bool)
        if self.table.has("next_obs"):
            obs, next_obs = self.table.arrays["obs"], self.table.arrays["next_obs"]
            size = 1 + CHUNK_VALUES // obs.shape[1]
            for start in range(0, len(rows) - 1, size):
                part = rows[start : start + size + 1]
                after = next_obs[part[:-1]]
                differ = ~np.isclose(after, obs[part[1:]], 1e-5, 1e-7, equal_nan=True).all(1)
                differ[differ] = ~np.isnan(after[differ]).all(1)
                jumps[start : start + len(differ)] = differ
        return jumps

    def move(self, where: np.ndarray, by_next_obs: bool = False) -> float:
        """The median distance from the observations of these rows to those below them, or to their next."""
        at = _sampled(np.flatnonzero(where if by_next_obs else where[:-1]))
        obs = self.table.arrays["obs"]
        after = self.table.arrays["next_obs"][self.rows[at]] if by_next_obs else obs[self.rows[at + 1]]
        return self._distance(obs[self.rows[at]], after)

    def spacing(self) -> Spacing:
        obs = self.table.arrays["obs"][_sampled(self.rows)]
        inner = ~(self.last | self.ended | above(self.ended))
        return Spacing(self.move(inner), self._distance(obs, np.random.default_rng(0).permutation(obs)))

    def _distance(self, first: np.ndarray, second: np.ndarray) -> float:
        if not len(first):
            return np.nan
        sample = self.table.arrays["obs"][_sampled(self.rows)]
        sample, first, second = (
            np.nan_to_num(part.astype(float), posinf=0, neginf=0) for part in (sample, first, second)
        )
        return float(np.median((abs(first - second) / np.maximum(sample.std(0), 1e-12)).mean(1)))


def _sampled(rows: np.ndarray) -> np.ndarray:
    """At random, since a stride could keep in step with the episodes."""
    return rows if len(rows) <= SAMPLE_ROWS else np.random.default_rng(0).choice(rows, SAMPLE_ROWS)
