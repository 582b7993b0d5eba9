"""A sweep from its config to its run folder."""

import contextlib
import importlib.metadata
import json
import logging
import os
import tempfile
import time
from collections.abc import Iterator

import jax
import xarray as xr
from etils import epath

from offjax.errors import InputError
from offjax.report import tables
from offjax.spaces import Box
from offjax.store.files import absolute, write_atomically
from offjax.store.folder import archive_outputs, read_record, write_record
from offjax.store.lock import locked
from offjax.store.results import load_results, save_results
from offjax.study import resume
from offjax.study.assemble import assemble
from offjax.study.bench import Bench
from offjax.study.budget import Budget, budget, refuse_if_too_large
from offjax.study.config import Config
from offjax.study.loading import ConfigLike, load_config, to_toml
from offjax.study.plan import plan_task
from offjax.study.runtime.devices import Devices, unused_gpu
from offjax.study.runtime.hosts import Hosts
from offjax.study.runtime.progress import Progress
from offjax.study.runtime.workers import AnyPipeline, run_units, stopping_on_signals, units_of
from offjax.study.seeds import Pipeline
from offjax.study.subject import build_subject
from offjax.study.tabular import TabularPipeline

LIBRARIES = (
    "offjax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "gymnax",
    "brax",
    "mujoco-mjx",
    "numpy",
)

log = logging.getLogger("offjax")

Folder = str | os.PathLike[str]


class TasksFailedError(RuntimeError):
    """Some tasks failed. `results` holds the others, which are saved; it is None if none finished."""

    def __init__(self, failures: dict[str, str], results: xr.Dataset | None) -> None:
        super().__init__("; ".join(f"{task} failed: {cause}" for task, cause in failures.items()))
        self.failures, self.results = failures, results


def sweep(
    config: ConfigLike, out: Folder | None = None, *, overwrite: bool = False, progress: bool = True
) -> xr.Dataset:
    """Run a preset, a TOML file, a dict or a Config, and return its results.

    With `out` the run folder is written there, and what it already holds is reused. Without, nothing is kept.
    """
    config = load_config(config)
    if out is None and jax.process_count() > 1:
        raise InputError("a sweep on several hosts needs a folder that they all can reach")
    with contextlib.ExitStack() as stack:
        folder = absolute(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        return _sweep(config, folder, overwrite, Progress(progress), publish=out is not None)


def dry_run(config: Config, out: Folder, overwrite: bool = False) -> Iterator[str]:
    """Lines that say what the sweep would take. It then raises whatever the sweep would be refused for."""
    folder = absolute(out)
    resume.check_folder(folder)
    pipelines = _pipelines(
        config if overwrite else resume.joined_config(config, folder), folder, Progress(False)
    )
    needed = budget(pipelines)
    yield from needed.lines()
    refuse_if_too_large(needed, Devices().memory, folder)


def _sweep(
    config: Config, folder: epath.Path, overwrite: bool, progress: Progress, publish: bool
) -> xr.Dataset:
    began, hosts, devices = time.monotonic(), Hosts(folder, progress), Devices()
    if unused_gpu():
        log.warning("This machine has a GPU, but JAX is CPU-only. Install offjax with its `cuda` extra.")
    with stopping_on_signals(progress), progress, contextlib.ExitStack() as held:
        ready = False
        try:
            if hosts.leading:
                pipelines, needed = _prepare(config, folder, overwrite, progress, held)
                progress.say(f"{needed.cells:,} cells on {_device_names()}")
            ready = True
        finally:
            hosts.begin(ready)
        if not hosts.leading:
            pipelines = _pipelines(load_config(folder / _PENDING), folder, progress)

        units = units_of(pipelines)
        outcomes, failures = run_units(units[hosts.index :: hosts.count], devices.workers)
        hosts.meet("worked")
        if hosts.leading:
            if hosts.count > 1:  # the other hosts' work is on the shelves, so this only reads it
                outcomes, failures = run_units(units, devices.workers)
            results = assemble(pipelines[0].bench.config, outcomes) if outcomes else None
            _finish(folder, pipelines, results, failures, time.monotonic() - began, publish)
        hosts.meet("published")
        if not hosts.leading:
            failures = read_record(folder)["failures"]
            results = load_results(folder) if resume.has_results(folder) else None
    if failures or results is None:
        raise TasksFailedError(failures, results)
    return results


# The config being run. It becomes config.toml once its results are written, so the two always agree.
_PENDING = ".running.toml"


def _prepare(
    config: Config, folder: epath.Path, overwrite: bool, progress: Progress, held: contextlib.ExitStack
) -> tuple[list[AnyPipeline], Budget]:
    """Check everything, take the lock, and only then change the folder."""
    resume.check_folder(folder)
    if existed := folder.exists():
        held.enter_context(locked(folder))
    config = config if overwrite else resume.joined_config(config, folder)
    pipelines = _pipelines(config, folder, progress)
    needed = budget(pipelines)
    refuse_if_too_large(needed, Devices().memory, folder)
    if not existed:
        folder.mkdir(parents=True, exist_ok=True)
        held.enter_context(locked(folder))

    record, prints = read_record(folder), {one.bench.name: one.prints for one in pipelines}
    edited = [
        name for name in prints if record.get("fingerprints", {}).get(name, prints[name]) != prints[name]
    ]
    if resume.has_results(folder) and (overwrite or edited):
        cause = "" if overwrite else f"The code or data of {edited[0]} has changed. "
        log.warning("%sThe earlier results are now in %s.", cause, archive_outputs(folder))
    write_record(folder, record | _environment() | {"fingerprints": prints})
    for name in (_PENDING,) if resume.has_results(folder) else (_PENDING, "config.toml"):
        write_atomically(folder / name, to_toml(config).encode())
    return pipelines, needed


def _pipelines(config: Config, folder: epath.Path, progress: Progress) -> list[AnyPipeline]:
    pipelines: list[AnyPipeline] = []
    devices, progress.seeds = Devices(), len(config.seeds)
    with jax.enable_x64(False):
        for name, task in config.task.items():
            subject = None if task.tabular else build_subject(task)
            plan = plan_task(config, task, continuous=bool(subject and isinstance(subject.actions, Box)))
            bench = Bench(name, config, plan, devices, folder, progress)
            pipelines.append(Pipeline(bench, subject) if subject else TabularPipeline(bench))
    kinds = {source.kind for pipeline in pipelines for source in pipeline.bench.plan.sources}
    if config.noises and "gaussian" not in kinds:
        raise InputError("noises need a simulated task with continuous actions; did you mean 'epsilons'?")
    if config.epsilons and "epsilon" not in kinds:
        raise InputError("epsilons need a simulated task")
    return pipelines


def _finish(
    folder: epath.Path,
    pipelines: list[AnyPipeline],
    results: xr.Dataset | None,
    failures: dict[str, str],
    seconds: float,
    publish: bool,
) -> None:
    bench = pipelines[0].bench
    record = read_record(folder)
    times = {
        "failures": failures,
        "seconds": bench.progress.seconds(record.get("seconds", {})),
        "wall_seconds": round(record.get("wall_seconds", 0) + seconds, 1),
    }
    write_record(folder, record | times)
    if results is None:
        return
    about = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in (_environment() | times).items()
    }
    results.attrs = about | {"config": to_toml(bench.config)}
    if "weak_target" in results:
        for task, seed in results.weak_target.to_series().loc[lambda weak: weak == 1].index:
            log.warning("%s, seed %s: the target is little better than random.", task, seed)
    if publish:
        from offjax.report.page import write_report

        if failures and resume.has_results(folder):  # they may hold cells of a task that has now failed
            archive_outputs(folder)
        write_atomically(folder / "config.toml", to_toml(bench.config).encode())
        save_results(results, folder)
        write_atomically(folder / "results.csv", tables.csv_bytes(tables.cells(results)))
        write_report(results, folder)
        (folder / _PENDING).unlink()


def _environment() -> dict[str, str]:
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in LIBRARIES)
    return {"versions": versions, "devices": _device_names()}


def _device_names() -> str:
    return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
