"""A sweep from its config to its run folder."""

import contextlib
import json
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import xarray as xr
from etils import epath

from offjax.errors import InputError
from offjax.report import tables
from offjax.spaces import Box
from offjax.store.files import absolute, write_atomically
from offjax.store.folder import Folder, read_record, write_record
from offjax.store.lock import locked
from offjax.store.results import save_results
from offjax.store.spec import fresh_imports
from offjax.study import resume
from offjax.study.assemble import Outcome, assemble
from offjax.study.budget import Budget, budget, refuse_if_too_large
from offjax.study.config import Config
from offjax.study.context import Pipeline, TaskContext
from offjax.study.loading import ConfigLike, load_config, to_toml
from offjax.study.pipelines.logged import LoggedPipeline
from offjax.study.pipelines.simulated import SimulatedPipeline
from offjax.study.pipelines.tabular import TabularPipeline
from offjax.study.plan import plan_task
from offjax.study.resolve import pairs_seeds, resolve_data, resolve_task
from offjax.study.runtime.devices import Devices, find_devices, unused_gpu
from offjax.study.runtime.hosts import Hosts
from offjax.study.runtime.progress import Progress
from offjax.study.runtime.schedule import Unit, schedule
from offjax.study.runtime.workers import run_units, stopping_on_signals

# The config being run, for the other hosts to read.
_RUNNING = ".running.toml"

log = logging.getLogger("offjax")


class TasksFailedError(RuntimeError):
    """Some tasks failed. `results` holds the others, which are saved; it is None if none finished."""

    def __init__(self, failures: dict[str, str], results: xr.Dataset | None) -> None:
        super().__init__("; ".join(f"{task} failed: {cause}" for task, cause in failures.items()))
        self.failures, self.results = failures, results


class Work(NamedTuple):
    config: Config
    by_device: list[list[Unit]]  # over the devices of all hosts, a host at a time
    budget: Budget


def sweep(
    config: ConfigLike, out: Folder | None = None, *, overwrite: bool = False, progress: bool = True
) -> xr.Dataset:
    """Run a preset, a TOML file, a dict or a Config, and return its results.

    With `out` the run folder is written there, and what it already holds is reused. Without, nothing is kept.
    """
    config, devices = load_config(config), find_devices()
    if out is None and jax.process_count() > 1:
        raise InputError("a sweep on several hosts needs a folder that they all can reach")
    may_be_done = not overwrite and jax.process_count() == 1
    if out and may_be_done and (finished := resume.finished_results(config, absolute(out))) is not None:
        return finished
    with contextlib.ExitStack() as stack:
        folder = absolute(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        return sweep_in(config, folder, devices, overwrite, Progress(progress), publish=out is not None)


def dry_run(config: Config, out: Folder, overwrite: bool = False) -> Iterator[str]:
    """Lines that say what the sweep would take. It then raises whatever the sweep would be refused for."""
    folder, devices = absolute(out), find_devices()
    resume.check_folder(folder)
    config = config if overwrite else resume.joined_config(config, folder)
    needed = plan_work(config, folder, devices, Progress(False)).budget
    yield from needed.lines()
    refuse_if_too_large(needed, devices.memory, folder)


def plan_work(config: Config, folder: epath.Path, devices: Devices, progress: Progress) -> Work:
    """Load and try everything that the config names, and share it out. Nothing is written."""
    progress.seeds = len(config.seeds)
    with jax.enable_x64(False), fresh_imports():
        pipelines = [
            one for name in config.tasks for one in _pipelines(name, config, folder, devices, progress)
        ]
        kinds = {source.kind for pipeline in pipelines for source in pipeline.context.plan.sources}
        if config.noises and "gaussian" not in kinds:
            raise InputError("noises need a simulated task with continuous actions; did you mean 'epsilons'?")
        if config.epsilons and "epsilon" not in kinds:
            raise InputError("epsilons need a simulated task")
        by_device = schedule(
            pipelines, jax.process_count() * len(devices.local), devices.accelerated, devices.rates
        )
        return Work(config, by_device, budget(pipelines, by_device, devices))


def _pipelines(
    name: str, config: Config, folder: epath.Path, devices: Devices, progress: Progress
) -> list[Pipeline]:
    task = config.task[name]
    data = None if task.tabular else resolve_data(task)
    continuous = bool(data and data.simulator and isinstance(data.simulator.actions, Box))
    context = TaskContext(name, config, plan_task(config, task, continuous), devices, folder, progress)
    if data is None:
        return [TabularPipeline(context)]
    kind: Any = SimulatedPipeline if data.simulator else LoggedPipeline
    groups = [(seed,) for seed in config.seeds] if pairs_seeds(task) else [config.seeds]
    return [kind(context, resolve_task(task, data, seeds[0]), seeds) for seeds in groups]


def sweep_in(
    config: Config, folder: epath.Path, devices: Devices, overwrite: bool, progress: Progress, publish: bool
) -> xr.Dataset:
    """Without `publish`, only the stages are written to `folder`."""
    began, hosts, count = time.monotonic(), Hosts(folder, progress), len(devices.local)
    if unused_gpu():
        log.warning("This machine has a GPU, but JAX is CPU-only. Install offjax with its `cuda` extra.")
    with stopping_on_signals(progress), progress, contextlib.ExitStack() as held:
        ready = False
        try:
            if hosts.leading:
                work = _begin(config, folder, devices, overwrite, progress, held)
                progress.say(f"{work.budget.cells:,} cells on {device_names()}")
            ready = True
        finally:
            hosts.begin(ready)
        if not hosts.leading:
            work = plan_work(load_config(folder / _RUNNING), folder, devices, progress)

        outcomes, failures = run_units(work.by_device[hosts.index * count :][:count], devices)
        hosts.meet("worked")
        if hosts.leading:
            if hosts.count > 1:  # the other hosts' work is stored, so this only reads it
                everything = [
                    [unit for units in work.by_device[i::count] for unit in units] for i in range(count)
                ]
                outcomes, failures = run_units(everything, devices)
            record = _record(folder, outcomes, failures, progress, time.monotonic() - began)
            results = _results(work.config, outcomes, record) if outcomes else None
            if results is not None and publish:
                _publish(folder, results, overwrite)
            write_record(folder, record | {"seal": None if failures else resume.seal_of(work.config, folder)})
        hosts.meet("published")
        if not hosts.leading:
            failures, results = read_record(folder)["failures"], resume.earlier_results(folder)
    if failures or results is None:
        raise TasksFailedError(failures, results)
    return results


def _begin(
    config: Config,
    folder: epath.Path,
    devices: Devices,
    overwrite: bool,
    progress: Progress,
    held: contextlib.ExitStack,
) -> Work:
    """Check everything, take the lock, and only then change the folder."""
    resume.check_folder(folder)
    if existed := folder.exists():
        held.enter_context(locked(folder))
    work = plan_work(config if overwrite else resume.joined_config(config, folder), folder, devices, progress)
    refuse_if_too_large(work.budget, devices.memory, folder)
    if not existed:
        folder.mkdir(parents=True, exist_ok=True)
        held.enter_context(locked(folder))
    resume.clear_the_way(folder)
    write_record(folder, {"versions": resume.versions()} | read_record(folder))
    text = to_toml(work.config).encode()
    write_atomically(folder / _RUNNING, text)
    if not (folder / "results.nc").exists():  # else config.toml describes those until new ones replace them
        write_atomically(folder / "config.toml", text)
    return work


def _record(
    folder: epath.Path,
    outcomes: Sequence[Outcome],
    failures: dict[str, str],
    progress: Progress,
    seconds: float,
) -> dict[str, Any]:
    earlier, engines = read_record(folder), dict[str, set[str]]()
    for outcome in outcomes:
        engines.setdefault(outcome.task, set()).update(outcome.engines)
    return {
        "versions": resume.versions(),
        "devices": device_names(),
        "engines": {task: ", ".join(sorted(used)) for task, used in engines.items() if used},
        "failures": failures,
        "seconds": progress.seconds(earlier.get("seconds", {})),
        "wall_seconds": round(earlier.get("wall_seconds", 0) + seconds, 1),
    }


def _results(config: Config, outcomes: Sequence[Outcome], record: dict[str, Any]) -> xr.Dataset:
    results = assemble(config, outcomes)
    about = {name: value if isinstance(value, str) else json.dumps(value) for name, value in record.items()}
    results.attrs = about | {"config": to_toml(config)}
    if "weak_target" in results:
        for task, seed in results.weak_target.to_series().loc[lambda weak: weak == 1].index:
            log.warning("%s, seed %s: the target is little better than random.", task, seed)
    return results


def _publish(folder: epath.Path, results: xr.Dataset, overwrite: bool) -> None:
    from offjax.report.page import write_report

    resume.keep_what_would_be_lost(folder, results, overwrite)
    write_atomically(folder / "config.toml", results.attrs["config"].encode())
    save_results(results, folder)
    write_atomically(folder / "results.csv", tables.csv_bytes(tables.cells(results)))
    write_report(results, folder)
    (folder / _RUNNING).unlink()


def device_names() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
