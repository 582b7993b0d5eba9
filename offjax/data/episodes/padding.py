"""Rows that only fill an episode out to some length, or that follow its end without a reset."""

import numpy as np

from offjax.data.episodes.steps import Steps, above, below, episode_numbers

AFTER_THE_END = "after their episode had ended"


def drop_masked(steps: Steps) -> None:
    """A mask marks padding. Some libraries give the same name to 1 - terminated."""
    table = steps.table
    if not table.has("valid"):
        return
    mask, name = np.nan_to_num(steps.column("valid")), table.sources["valid"][0]
    masked = mask == 0
    if "valid" in table.given or (mask == 1).all():
        steps.drop(masked, "padding")
    elif not (masked | (mask == 1)).all() or masked.all():
        table.ignore("valid")
    elif _marks_terminations(steps, masked):
        table.arrays.setdefault("discount", table.arrays["valid"])
        table.sources.setdefault("discount", [name])
        table.ignore("valid")
    elif _follows_ends(steps, masked) or _lies_at_edges(steps, masked):
        steps.drop(masked, "padding")
    else:
        table.ignore("valid")
        steps.findings.guess(
            f"{name!r} does not look like a mask of padding, and was not used",
            f"Pass --column valid={name} to drop the rows where it is 0, or --column valid= to confirm",
            "columns",
        )


def _follows_ends(steps: Steps, masked: np.ndarray) -> bool:
    """Whether most runs of masked rows begin right after an end flag."""
    onsets = masked & ~above(masked & ~steps.last)
    return bool(above(steps.ended & ~steps.last)[onsets].mean() > 0.8)


def _marks_terminations(steps: Steps, masked: np.ndarray) -> bool:
    """Whether the masked rows come singly, and are flagged as ends or, with no flags, pay like real steps."""
    if (masked & above(masked)).sum() > masked.sum() / 2 or _follows_ends(steps, masked):
        return False
    if steps.flags:
        return bool(steps.ended[masked].all())
    return bool(
        np.nan_to_num(steps.reward[masked]).any() and (steps.last.sum() == 1 or steps.last[masked].all())
    )


def _lies_at_edges(steps: Steps, masked: np.ndarray) -> bool:
    """Whether every episode has its masked rows at the end, or every one at the start."""
    return any(side[_after_first(side, steps.last)].all() for side in (masked, ~masked))


def drop_zero_padding(steps: Steps) -> None:
    """Where all episodes have one length, rows of nothing but zeros that come only at their ends."""
    lengths = np.diff(np.flatnonzero(steps.last), prepend=-1)
    if len(lengths) < 2 or np.ptp(lengths) or steps.table.has("valid"):
        return
    empty = steps.reward == 0
    for role in ("action", "obs"):
        empty[empty] = ~steps.table.arrays[role][steps.rows[empty]].any(1)
    by_episode = empty.reshape(len(lengths), -1)
    is_trailing = (by_episode[:, :-1] <= by_episode[:, 1:]).all() and not by_episode[:, 0].any()
    if not (empty.any() and is_trailing) or steps.table.codings["obs"].has_text or steps.ended[empty].any():
        return
    if steps.table.arrays["obs"].shape[1] == 1 and not steps.ended[below(empty) & ~empty].all():
        steps.findings.guess(
            f"{empty.sum():,} rows of zeros at the ends of episodes were read as padding",
            "Pass --layout steps if they are real, or --column valid=NAME to mark the real ones",
            "layout",
            "columns",
        )
    steps.drop(empty, "padding")


def drop_after_ends(steps: Steps) -> None:
    """An end flag that stays set, or that is set a row early, does not make more episodes."""
    table, finished = steps.table, steps.finished
    after = _after_first(finished, steps.last)
    if not after.any() or finished.all():
        return
    repeated = finished & below(finished) & ~steps.last
    if table.has("episode", "first", "last") or (table.has("env") and "env" not in table.sources):
        early = repeated & below(steps.last) & ~steps.jumps()
        ending = finished & steps.last & ~np.roll(steps.last, 1)
        if repeated.any() and (early == repeated).all() and early.sum() > 0.9 * ending.sum():
            steps.findings.notes.append(
                f"ignored {early.sum():,} end flags set one row before their episode's last"
            )
            _clear_flags(steps, early)
            return
        idle, first = _is_idle(steps, after), np.roll(steps.last, 1)
        if np.array_equal(finished, finished[first][episode_numbers(steps.last)]) and not idle[after].all():
            steps.findings.notes.append("an end flag on all of an episode's rows was read as on its last")
            _clear_flags(steps, ~steps.last)
        elif (finished | idle)[after].all() or _stays(steps, repeated):
            steps.drop(after, AFTER_THE_END)
    elif _stays(steps, repeated):
        # Time limits that come at a fixed interval, whatever happens between them, are the only resets.
        gaps = np.diff(np.flatnonzero(steps.flag("truncated")))
        is_regular = len(gaps) > 1 and (gaps == np.median(gaps)).mean() > 0.8
        steps.end_at(steps.flag("truncated") if is_regular else steps.ended & ~repeated)
        steps.drop(_after_first(finished, steps.last), AFTER_THE_END)
        steps.findings.guess(
            "end flags stay set without a reset, so each episode was read only as far as its first",
            "Pass --column last=NAME to mark the resets, or --layout steps if every flag ends an episode",
            "columns",
            "layout",
        )


def _clear_flags(steps: Steps, rows: np.ndarray) -> None:
    for role in steps.flags.keys() & {"terminated", "done"}:
        steps.flags[role] &= ~rows


def _after_first(flag: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The rows below their episode's first flag."""
    if not (flag & ~last).any():
        return np.zeros(len(flag), bool)
    seen = np.cumsum(flag) - flag
    return seen > seen[np.roll(last, 1)][episode_numbers(last)]


def _is_idle(steps: Steps, where: np.ndarray) -> np.ndarray:
    """No reward, and an observation that is blank, zero or the one above."""
    idle = where & (np.nan_to_num(steps.reward) == 0)
    obs, at = steps.table.arrays["obs"], np.flatnonzero(idle)
    here = np.nan_to_num(obs[steps.rows[at]])
    idle[at] = ~here.any(1) | (here == obs[steps.rows[at - 1]]).all(1)
    return idle


def _stays(steps: Steps, repeated: np.ndarray) -> bool:
    """Whether flags come in runs, within which the observation moves no more than in a step."""
    if repeated.sum() < steps.finished.sum() / 3 or steps.jumps()[repeated].mean() > 0.1:
        return False
    move, spacing = steps.move(repeated), steps.spacing()
    return not move > 1.5 * spacing.step and (move < spacing.random / 4 or move == 0 < spacing.step)
