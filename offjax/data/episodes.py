"""Where a table's episodes end, and whether each end is a termination or a time limit."""

from typing import Literal

import numpy as np

from offjax.data.audit import Guess
from offjax.data.distinct import row_ids
from offjax.data.readers.table import FLAGS, Table

Ends = Literal["auto", "terminal", "time-limit"]
Layout = Literal["auto", "steps", "next-step", "same-step", "rlds", "dreamer"]

# A stretch without ends that is longer than this may hide time limits.
SHORTEST_USUAL_LIMIT = 100
# A fault in no more than this share of the episodes is only noted.
FEW_EPISODES = 0.02
_IF_SHUFFLED = "Pass --starts or, if the rows are shuffled, add episode and step columns"


def steps_within(last: np.ndarray) -> np.ndarray:
    """Each row's index in its episode, given the mask of episodes' last rows."""
    index = np.arange(len(last))
    return index - np.maximum.accumulate(np.where(np.roll(last, 1), index, 0))


class Episodes:
    """A table's rows in episode order. Each method settles one matter and records what it did."""

    def __init__(self, table: Table, ends: Ends, time_limit: int | None) -> None:
        self.table = table
        self.dropped: dict[str, int] = {}
        self.notes: list[str] = []
        self.guesses: list[Guess] = []
        self.rows = np.arange(len(table.arrays["reward"]))
        self.last = np.zeros(len(self.rows), bool)
        self.terminated = self.last.copy()
        self.following = self.rows  # the row that holds each row's next observation, or -1
        self._drop(
            np.logical_and.reduce([table.blank(role) for role in ("obs", "action", "reward")]), "blank"
        )
        if not len(self.rows):
            return
        self._group()
        self._fold_final_states()
        if not len(self.rows):
            return
        self._split(time_limit, settled=ends != "auto")
        if "step" in table.arrays:
            self._check_steps()
        if not {"terminated", "truncated"} <= table.arrays.keys():
            self._read_unmarked_ends(ends, time_limit)

    def column(self, role: str) -> np.ndarray:
        return self.table.arrays[role][self.rows]

    def require(self, role: str, rows: np.ndarray) -> None:
        mask = np.zeros(len(self.table.arrays[role]), bool)
        mask[rows] = True
        self.table.require(role, mask)

    def _flag(self, role: str) -> np.ndarray:
        return self.column(role) == 1 if role in self.table.arrays else np.zeros(len(self.rows), bool)

    def _drop(self, unwanted: np.ndarray, reason: str) -> None:
        if unwanted.any():
            self.dropped[reason] = int(unwanted.sum())
            kept = (part[~unwanted] for part in (self.rows, self.last, self.terminated, self.following))
            self.rows, self.last, self.terminated, self.following = kept

    def _group(self) -> None:
        """Bring interleaved or shuffled rows into order, and mark the ends that ids and steps show."""
        arrays = self.table.arrays
        self.require("obs", self.rows)
        if "episode" in arrays:
            self.require("episode", self.rows)
            _, first, ids = np.unique(self.column("episode"), return_index=True, return_inverse=True)
            ids = first[ids]
            order = np.argsort(ids, kind="stable")
            if "step" in arrays:
                by_step = np.lexsort((self.column("step"), ids))
                repeats = (np.diff(ids[by_step]) == 0) & (np.diff(self.column("step")[by_step]) == 0)
                order = order if repeats.any() else by_step
            self.rows = self.rows[order]
            self.last[:-1] = np.diff(ids[order]) != 0
        if "step" in arrays:
            step = self.column("step")
            self.last[:-1] |= step[1:] < step[:-1]
        self.last |= self._flag("last")
        self.last[-1] = True
        self.following = np.roll(self.rows, -1)

    def _fold_final_states(self) -> None:
        """An episode's last row with no action or reward is only the state that its last step led to."""
        flags = {role: self._flag(role) for role in FLAGS}
        ended = np.logical_or.reduce([self.last, *flags.values()])
        idle = (self.table.blank("action") & self.table.blank("reward"))[self.rows]
        final = idle & (ended | np.roll(ended, 1) & ~np.roll(self.last, 1))
        before = np.roll(final, -1) & ~self.last
        self.flags = {role: (flag | before & np.roll(flag, -1))[~final] for role, flag in flags.items()}
        self.closed = before[~final]
        self.last |= before
        self._drop(final, "final states, read as next observations")
        for role in filter(self.table.arrays.__contains__, ("action", "reward", *FLAGS)):
            self.require(role, self.rows)

    def _split(self, time_limit: int | None, settled: bool) -> None:
        arrays, flags = self.table.arrays, self.flags
        self.terminated = flags["terminated"]
        ended = flags["terminated"] | flags["done"]
        jumps = self._jumps()
        padding = np.zeros_like(ended)
        if arrays.keys() & {"episode", "last"}:
            ended, padding = self._settle_repeated_flags(ended, jumps)
            within = ~(self.last | ended | flags["truncated"])
            if "step" not in arrays and (count := (jumps & within).sum()) > within.sum() / 2:
                text = f"{count:,} rows do not lead to the next row of their episode"
                self.guesses.append(Guess(f"{text}. {_IF_SHUFFLED}", about_starts=True))
        elif (unmarked := jumps & ~(self.last | ended | flags["truncated"])).any():
            self._note_jumps(int(unmarked.sum()))
            self.last |= jumps
        self.last |= ended | flags["truncated"]
        if time_limit is not None:
            self.last |= (steps_within(self.last) + 1) % time_limit == 0
        elif not settled and not arrays.keys() & {"episode", "last", "step", "truncated", "done", "next_obs"}:
            self._note_hidden_limits()
        if "terminated" not in arrays:
            # Ends that might be terminations, until _read_unmarked_ends has looked at them.
            self.terminated = (ended if "done" in arrays else self.last) & ~flags["truncated"]
        self.terminated = self.terminated & self.last
        self.following = np.where(self.last & ~self.closed, -1, self.following)
        self._drop(padding, "after their episode had ended")

    def _jumps(self) -> np.ndarray:
        """Rows whose next observation is not the following row's observation."""
        if "next_obs" not in self.table.arrays:
            return np.zeros(len(self.rows), bool)
        obs, next_obs = (self.table.arrays[role] for role in ("obs", "next_obs"))
        obs, next_obs = obs.reshape(len(obs), -1), next_obs.reshape(len(obs), -1)
        jumps = np.zeros(len(self.rows), bool)
        for start in range(0, len(jumps), 1 << 16):
            part = slice(start, start + (1 << 16))
            jumps[part] = ~np.isclose(next_obs[self.rows[part]], obs[self.following[part]], 1e-5, 1e-7).all(1)
        return jumps

    def _settle_repeated_flags(self, ended: np.ndarray, jumps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Within an episode, a flag on two rows running is early if it is always two, and else padding."""
        repeated = ended & np.roll(ended, -1) & ~self.last
        early = repeated & ~jumps & np.roll(self.last, -1)
        if repeated.any() and (early == repeated).all():
            self.notes.append(f"ignored {early.sum():,} end flags set one row before their episode's last")
            return ended & ~early, np.zeros_like(ended)
        return ended, np.roll(repeated, 1)

    def _note_jumps(self, count: int) -> None:
        text = f"{count:,} rows do not lead to the row below them, and each was read as an episode's last"
        if count <= len(self.rows) / 2:
            self.notes.append(text)
        else:
            self.guesses.append(Guess(f"{text}. {_IF_SHUFFLED}", about_starts=True))

    def _check_steps(self) -> None:
        """A step column shows rows that are missing within an episode or at its start."""
        step, first = self.column("step").astype(float), np.roll(self.last, 1)
        stride = np.roll(step, -1) - step
        is_count = (stride[~self.last] == 1).sum() > (~self.last).sum() / 2  # a clock may have any stride
        gaps = ~self.last & (stride >= 2) & is_count
        self.following = np.where(gaps, -1, self.following)
        holed = len(np.unique(np.cumsum(first)[gaps]))
        self._note_episodes(holed, "skip steps, so their logged returns are short. Restore the missing rows")
        if (step == step.min()).sum() > 1:
            text = f"begin after step {step.min():g}, and were read as starting there. {_IF_SHUFFLED}"
            self._note_episodes(int((step[first] > step.min()).sum()), text, about_starts=True)

    def _note_episodes(self, count: int, fault: str, about_starts: bool = False) -> None:
        if count > FEW_EPISODES * self.last.sum():
            self.guesses.append(Guess(f"{count:,} episodes {fault}", about_starts=about_starts))
        elif count:
            self.notes.append(f"{count:,} episodes {fault}")

    def _note_hidden_limits(self) -> None:
        if (longest := steps_within(self.last).max() + 1) > SHORTEST_USUAL_LIMIT:
            text = (
                f"nothing in the log marks time limits, and {longest:,} rows were read as one episode. "
                "Pass --time-limit STEPS if there was one, or --ends terminal if not"
            )
            self.guesses.append(Guess(text))

    def _read_unmarked_ends(self, ends: Ends, time_limit: int | None) -> None:
        """Old logs flag time limits as terminations. Unless one is named so, a pile of lengths shows them."""
        length, roles = steps_within(self.last) + 1, self.table.arrays.keys()
        marked = "terminated" in roles or {"done", "truncated"} <= roles
        if ends == "time-limit":
            self.terminated[:] = False
        elif time_limit is not None:
            self.terminated &= length < time_limit
        elif ends == "auto" and self.terminated.any() and not marked:
            self._guess_ends(length)

    def _guess_ends(self, length: np.ndarray) -> None:
        counts = np.bincount(length[self.terminated])
        limit = len(counts) - 1
        longest = self.terminated & (length == limit)
        has_flag = "done" in self.table.arrays
        piled = counts[-1] >= 2 + 3 * counts[-6:-1].mean() or (not has_flag and self.last.sum() == 1)
        if piled and "truncated" not in self.table.arrays and self._goes_on_from(longest):
            self.terminated &= ~longest
            text = (
                f"the log does not say whether its {counts[-1]:,} ends after {limit:,} steps are time "
                f"limits, and they were read so. Pass --time-limit {limit} to confirm, or --ends terminal"
            )
            self.guesses.append(Guess(text, limit))
        elif has_flag or limit == 1:
            self.notes.append("no episode length looks like a time limit, so ends were read as terminations")
        else:
            text = (
                "the log does not say whether its episodes terminated or were cut, and they were read as "
                "terminated. Pass --ends terminal to confirm, or --ends time-limit"
            )
            self.guesses.append(Guess(text, int(np.median(length[self.terminated]))))

    def _goes_on_from(self, ends: np.ndarray) -> bool:
        """False if these ends are a place of their own: states that recur, but only at ends."""
        signature = row_ids(self.column("obs"))
        at_ends = signature[ends]
        recurring = len(np.unique(at_ends)) <= len(at_ends) / 2
        return not self.last.all() and (not recurring or bool(np.isin(at_ends, signature[~self.last]).any()))
