"""Progress by task and stage: bars on a terminal, timestamped lines elsewhere. It also carries a stop."""

import contextlib
import dataclasses
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich import progress as bars
from rich.console import Console

SECONDS_BETWEEN_LINES = 10

Advance = Callable[[float], None]


def scaled(advance: Advance, share: float) -> Advance:
    """For a part that is this share of the work."""
    return lambda done: advance(done * share)


class StoppedError(Exception):
    """The sweep was asked to stop, and this worker has saved what it can."""


@dataclasses.dataclass
class _Stage:
    printed: float
    bar: Any
    done: float = 0  # in seeds
    seconds: float = 0


class Progress:
    def __init__(self, shown: bool) -> None:
        self.stop = threading.Event()
        self.seeds, self._shown, self._lock = 1, shown, threading.Lock()
        self._stages: dict[tuple[str, str], _Stage] = {}
        label = bars.TextColumn("{task.description}", markup=False)
        columns = label, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn(False, True)
        self._live = shown and sys.stderr.isatty()
        self._bars = bars.Progress(
            *columns, console=Console(stderr=True), disable=not self._live, speed_estimate_period=600
        )

    def __enter__(self) -> "Progress":
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def say(self, message: str) -> None:
        if self._shown:
            sys.stderr.write(f"{datetime.datetime.now():%Y-%m-%d %H:%M:%S} {message}\n")

    def check(self) -> None:
        if self.stop.is_set():
            raise StoppedError

    def seconds(self, earlier: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
        """`earlier` plus this run's time in each stage, summed over batches that may have run at once."""
        by_task = {task: dict(stages) for task, stages in earlier.items()}
        for (task, name), stage in self._stages.items():
            stages = by_task.setdefault(task, {})
            stages[name] = round(stages.get(name, 0) + stage.seconds, 1)
        return by_task

    @contextlib.contextmanager
    def stage(self, task: str, name: str, seeds: int) -> Iterator[Advance]:
        """Yields a function that takes the share just done of these seeds' stage, and raises on a stop."""
        self.check()
        began, own = time.monotonic(), 0.0
        with self._lock:
            if (task, name) not in self._stages:
                bar = self._bars.add_task(f"{task} {name}", total=self.seeds)
                self._stages[task, name] = _Stage(began, bar)
        stage = self._stages[task, name]

        def report(share: float) -> None:
            nonlocal own
            with self._lock:
                own, stage.done = own + share, stage.done + share * seeds
                self._show(f"{task} {name}", stage, finishing=own >= 1)

        def advance(share: float) -> None:
            report(min(share, 0.999 - own))
            self.check()

        yield advance
        stage.seconds += time.monotonic() - began
        report(1 - own + 1e-12)

    def _show(self, label: str, stage: _Stage, finishing: bool) -> None:
        now, share = time.monotonic(), stage.done / self.seeds
        self._bars.update(stage.bar, completed=stage.done)
        if self._live:
            return
        if finishing and share > 1 - 1e-9:
            self.say(f"{label}: done")
        elif now - stage.printed > SECONDS_BETWEEN_LINES and (
            left := self._bars.tasks[stage.bar].time_remaining
        ):
            stage.printed = now
            self.say(f"{label}: {share:.0%}, about {datetime.timedelta(seconds=left)} left")
