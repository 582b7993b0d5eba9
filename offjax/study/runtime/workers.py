"""Batches of seeds through every stage, a few at a time. One task's failure leaves the others running."""

import contextlib
import logging
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
from threadpoolctl import threadpool_limits

from offjax.errors import InputError
from offjax.store.files import DamagedError, write_atomically
from offjax.study.assemble import Outcome
from offjax.study.runtime.devices import batches
from offjax.study.runtime.progress import Progress, StoppedError, scaled
from offjax.study.seeds import Pipeline
from offjax.study.stages.solve import solve
from offjax.study.tabular import TabularPipeline

log = logging.getLogger("offjax")

AnyPipeline = Pipeline | TabularPipeline
Unit = tuple[AnyPipeline, Sequence[int]]


def units_of(pipelines: Sequence[AnyPipeline]) -> list[Unit]:
    return [(one, seeds) for one in pipelines for seeds in batches(one.bench.config.seeds, one.width)]


def run_units(units: Sequence[Unit], workers: int) -> tuple[dict[str, Outcome], dict[str, str]]:
    """The outcomes of the tasks that finished, and a message for each that did not."""
    failures: dict[str, str] = {}

    def attempt(unit: Unit) -> Outcome | None:
        bench = unit[0].bench
        try:
            with jax.enable_x64(False):  # the simulators do not work with it
                return None if bench.name in failures else _run_unit(*unit)
        except StoppedError:
            return None
        except OSError:
            bench.progress.stop.set()
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            failures[bench.name] = (
                cause if isinstance(error, InputError) else f"{type(error).__name__}: {cause}"
            )
            where = bench.shelf(unit[1][0]).path / "error.txt"
            write_atomically(where, traceback.format_exc().encode())
            log.error("%s failed: %s (traceback in %s)", bench.name, failures[bench.name], where)
            return None

    # BLAS threads spin while they wait, which makes solving several times slower beside other workers.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers) as pool:
        parts = [future.result() for future in [pool.submit(attempt, unit) for unit in units]]
    outcomes: dict[str, Outcome] = {}
    for (pipeline, _), part in zip(units, parts, strict=True):
        pipeline.bench.progress.check()
        if part and pipeline.bench.name not in failures:
            whole = outcomes.setdefault(pipeline.bench.name, part)
            whole.cells.update(part.cells)
            whole.facts.update(part.facts)
    return outcomes, failures


def _run_unit(pipeline: AnyPipeline, seeds: Sequence[int]) -> Outcome:
    bench = pipeline.bench
    for _ in range(len(seeds) * len(bench.plan.sources) * len(pipeline.sizes) + 1):
        materials, facts = pipeline.run(seeds)
        # Damaged moments are set aside when solving finds them, and collected again on the next pass.
        with (
            contextlib.suppress(DamagedError),
            bench.progress.stage(bench.name, "solve", len(seeds)) as advance,
        ):
            each = scaled(advance, 1 / len(materials))
            cells = {(one.features, one.seed): solve(bench, one, each) for one in materials}
            return Outcome(bench.plan, cells, facts)
    raise OSError(f"files in {bench.folder} keep reading back damaged")


@contextlib.contextmanager
def stopping_on_signals(progress: Progress) -> Iterator[None]:
    """SIGINT and SIGTERM let the workers save, and then take their usual effect. A second does so at once."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual, received = {number: signal.getsignal(number) for number in numbers}, []

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def stop(number: int, _: object) -> None:
        received.append(number)
        progress.stop.set()
        restore()

    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    except StoppedError:
        log.warning("Stopped. The work so far is saved; run the same command to continue.")
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt
