"""What was read from a log, and what had to be assumed."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Guess:
    """A reading that the file could not settle. It affects episodes from step `step` on."""

    text: str
    step: int = 0
    about_starts: bool = False
    options: tuple[str, ...] = ()  # keywords of `read_log` or `evaluate`, any of which settles it

    def matters(self, gamma: float, horizon: int | None) -> bool:
        return gamma**self.step > 0.02 and (horizon is None or horizon > self.step)


@dataclasses.dataclass(frozen=True)
class Audit:
    rows: int
    transitions: int
    episodes: int
    terminations: int
    time_limits: int  # and other cuts
    dropped: dict[str, int]  # rows, by reason
    mean_return: float  # discounted, over the logged steps
    mean_total_reward: float
    gamma: float
    columns: dict[str, list[str]]
    notes: tuple[str, ...] = ()
    guesses: tuple[Guess, ...] = ()

    def __str__(self) -> str:
        columns = (
            f"{role}={names[0]}{f'..{names[-1]}' if names[1:] else ''}"
            for role, names in self.columns.items()
        )
        lines = [
            f"read {self.rows:,} rows: {self.transitions:,} transitions in {self.episodes:,} episodes, "
            f"{self.terminations:,} terminated and {self.time_limits:,} cut by a time limit",
            f"columns: {', '.join(columns)}",
            *(f"dropped {count:,} rows: {reason}" for reason, count in self.dropped.items()),
            *self.notes,
            *(guess.text for guess in self.guesses),
            f"mean logged return {self.mean_return:.5g} at gamma {self.gamma:g} "
            f"({self.mean_total_reward:.5g} undiscounted)",
        ]
        return "\n  ".join(lines)
