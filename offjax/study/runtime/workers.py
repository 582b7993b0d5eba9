"""Units of work through every stage, a few at a time on each device. A failed task spares the others."""

import contextlib
import logging
import re
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from offjax.errors import InputError, first_line
from offjax.store.files import write_atomically
from offjax.study.assemble import Outcome
from offjax.study.runtime.devices import Devices
from offjax.study.runtime.progress import Progress, StoppedError, scaled
from offjax.study.runtime.schedule import Unit
from offjax.study.stages.solve import solve

log = logging.getLogger("offjax")


def run_units(by_device: Sequence[Sequence[Unit]], devices: Devices) -> tuple[list[Outcome], dict[str, str]]:
    """The outcomes of the tasks that finished, and a message for each that did not."""
    failures: dict[str, str] = {}

    def attempt(unit: Unit, device: Any) -> Outcome | None:
        context = unit.pipeline.context
        try:
            with jax.default_device(device), jax.enable_x64(False):  # the simulators do not work with x64
                return None if context.name in failures else _run_unit(unit)
        except OSError:
            context.progress.stop.set()
            raise
        except StoppedError:
            raise
        except Exception as error:
            failures[context.name] = _cause(error)
            where = context.cache(unit.seeds[0]).path / "error.txt"
            write_atomically(where, traceback.format_exc().encode())
            log.error("%s failed: %s (traceback in %s)", context.name, failures[context.name], where)
            return None

    # BLAS threads spin while they wait, which makes solving several times slower beside other workers.
    with threadpool_limits(1, "blas"), contextlib.ExitStack() as pools:
        futures = []
        for device, units in zip(devices.local, by_device, strict=True):
            pool = pools.enter_context(ThreadPoolExecutor(devices.workers))
            futures += [pool.submit(attempt, unit, device) for unit in units]
    # A failed write stops the other workers, and is the one to report.
    futures.sort(key=lambda future: not isinstance(future.exception(), OSError))
    outcomes = [future.result() for future in futures]
    return [outcome for outcome in outcomes if outcome and outcome.task not in failures], failures


def _run_unit(unit: Unit) -> Outcome:
    context, prepared = unit.pipeline.context, unit.pipeline.prepare(unit.seeds)
    with context.progress.stage(context.name, "solve", len(unit.seeds)) as advance:
        each = scaled(advance, 1 / len(prepared.inputs))
        cells = {(inputs.features, inputs.seed): solve(context, inputs, each) for inputs in prepared.inputs}
    return Outcome(context.name, context.plan, cells, prepared.policy_stats, prepared.engines)


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error).partition("\n")[0]
    # JAX hands on an error in a user's host function only as the text of its traceback.
    from_callback = re.findall(r"^\S*InputError: (.*)", str(error), re.MULTILINE)
    return from_callback[-1] if from_callback else first_line(error)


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
        if not received:
            raise
        log.warning("Stopped. The work so far is saved; run the same command to continue.")
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt
