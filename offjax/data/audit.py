"""What was read from a log, and what had to be assumed."""

import dataclasses

MAX_LISTED_CHARACTERS = 60
# A fault in no more than this share of the episodes is only noted.
NEGLIGIBLE_EPISODES = 0.02


@dataclasses.dataclass(frozen=True)
class Guess:
    """A reading that the file could not settle. It affects episodes from step `step` on."""

    text: str  # the finding, then advice in the command line's spelling
    finding: str
    options: tuple[str, ...]  # keywords of `read_log` or `evaluate`, any of which settles it
    step: int = 0

    @property
    def about_starts(self) -> bool:
        return "starts" in self.options

    def matters(self, gamma: float, horizon: int | None) -> bool:
        return gamma**self.step > 0.02 and (horizon is None or horizon > self.step)


@dataclasses.dataclass
class Findings:
    """What the stages of reading report as they go."""

    dropped: dict[str, int] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    guesses: list[Guess] = dataclasses.field(default_factory=list)

    def guess(self, finding: str, advice: str, *options: str, step: int = 0) -> None:
        self.guesses.append(Guess(f"{finding}. {advice}", finding, options, step))

    def fault(self, count: int, episodes: int, fault: str, advice: str, *options: str) -> None:
        """A guess if it concerns more than a few of the episodes, and else a note."""
        if count > NEGLIGIBLE_EPISODES * episodes:
            self.guess(f"{count:,} episodes {fault}", advice, *options)
        elif count:
            self.notes.append(f"{count:,} episodes {fault}")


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
    unused: tuple[str, ...] = ()  # the columns that play no role
    notes: tuple[str, ...] = ()
    guesses: tuple[Guess, ...] = ()

    def __str__(self) -> str:
        columns = (f"{role}={_listed(names)}" for role, names in self.columns.items())
        lines = [
            f"read {self.rows:,} rows: {self.transitions:,} transitions in {self.episodes:,} episodes, "
            f"{self.terminations:,} terminated and {self.time_limits:,} cut by a time limit",
            f"columns: {', '.join(columns)}",
            *([f"not used: {', '.join(self.unused)}"] if self.unused else []),
            *(f"dropped {count:,} rows: {reason}" for reason, count in self.dropped.items()),
            *self.notes,
            *(f"guess: {guess.text}" for guess in self.guesses),
            f"mean logged return {self.mean_return:.5g} at gamma {self.gamma:g} "
            f"({self.mean_total_reward:.5g} undiscounted)",
        ]
        return "\n  ".join(lines)


def _listed(names: list[str]) -> str:
    if len(joined := "+".join(names)) <= MAX_LISTED_CHARACTERS or len(names) < 3:
        return joined
    return f"{names[0]}..{names[-1]} ({len(names)} columns)"
