"""The branches that an accelerator takes, forced on a CPU."""

import dataclasses
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import xarray as xr
from etils import epath
from sweeps import HOPPER, TRAINED, config_file, finish, start
from typer.testing import CliRunner

import offjax
from offjax import machine
from offjax.check import run as checks
from offjax.check.answers import within
from offjax.cli import app
from offjax.envs.lanes import Stepper
from offjax.envs.registry import Physics, engine_for
from offjax.study.run import plan_work
from offjax.study.runtime import devices, hosts
from offjax.study.runtime.devices import Devices
from offjax.study.runtime.progress import Progress
from offjax.study.stages.rollouts import Rollouts

CONFIG = TRAINED | {"features": ["neural", "fourier"], "fourier": {"size": 12}, "subsets": 2}


@pytest.fixture(scope="module")
def on_a_cpu():
    return offjax.sweep(CONFIG)


@pytest.fixture
def accelerated(monkeypatch):
    monkeypatch.setattr(Devices, "accelerated", True)
    monkeypatch.setattr(Devices, "memory", 50 * 10**9)


def test_an_accelerators_batches_and_sums_give_the_same_results(on_a_cpu, accelerated):
    xr.testing.assert_allclose(offjax.sweep(CONFIG).value, on_a_cpu.value, rtol=1e-3)


def test_without_fast_float64_only_the_hosts_solves_hold_any(on_a_cpu, accelerated, monkeypatch):
    calls, jit = {}, jax.jit

    def recording(function, *more, **options):
        program = jit(function, *more, **options)
        if getattr(function, "__name__", "") not in ("train", "_roll_job", "sum_chunk"):
            return program

        def call(*args):
            calls[function.__name__] = (
                program,
                jax.tree.map(lambda a: jax.ShapeDtypeStruct(np.shape(a), a.dtype), args),
            )
            return program(*args)

        return call

    monkeypatch.setattr(jax, "jit", recording)
    monkeypatch.setattr(Devices, "fast_float64", False)
    xr.testing.assert_allclose(offjax.sweep(CONFIG).value, on_a_cpu.value, rtol=1e-3)
    texts = {
        name: jax.export.export(f, platforms=["tpu"])(*args).mlir_module()
        for name, (f, args) in calls.items()
    }
    assert texts.keys() == {"train", "_roll_job", "sum_chunk"}
    assert not any("f64" in text for text in texts.values())
    assert "precision = [HIGH, HIGH]" in texts["train"]
    assert "precision = [DEFAULT" not in texts["train"] + texts["_roll_job"]


def test_a_task_has_two_programs_with_physics_and_simulates_no_episode_twice(accelerated, monkeypatch):
    traces, episodes, step, stream = [], [], Stepper.step, Rollouts.stream

    def traced_step(*args):
        traces.append(None)
        return step(*args)

    def recorded_stream(self, behaviours, *rest):
        for one in behaviours:
            weights = b"".join(leaf.tobytes() for leaf in jax.tree.leaves(one.actor))
            episodes.extend((weights, one.epsilon, key.tobytes()) for key in one.keys)
        return stream(self, behaviours, *rest)

    monkeypatch.setattr(Stepper, "step", traced_step)
    monkeypatch.setattr(Rollouts, "stream", recorded_stream)
    offjax.sweep(HOPPER | {"weaker": [0.5]})
    assert len(traces) == 2
    assert len(set(episodes)) == len(episodes) > 300


def test_each_added_device_shortens_the_busiest_ones_work(accelerated):
    config, busiest = offjax.load_config("paper"), []
    for count in (1, 2, 4, 8):
        work = plan_work(config, epath.Path(), Devices(tuple(jax.devices()) * count, None), Progress(False))
        assert all(units and all(unit.seeds for unit in units) for units in work.by_device)
        shares = sorted(
            (unit.pipeline.context.name, seed)
            for units in work.by_device
            for unit in units
            for seed in unit.seeds
        )
        assert shares == sorted((task, seed) for task in config.tasks for seed in config.seeds)
        busiest.append(work.budget.sequential_steps)
    assert busiest == sorted(set(busiest), reverse=True)


def test_mjx_is_the_engine_wherever_there_is_an_accelerator(monkeypatch):
    assert engine_for(Physics()) == "c"
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert (engine_for(Physics()), engine_for(Physics(engine="c"))) == ("mjx", "c")


@pytest.mark.parametrize(
    ("platform", "slowdown", "fast"), [("gpu", 1.1, True), ("gpu", 32, False), ("tpu", 1, False)]
)
def test_float64_counts_as_fast_by_timing_and_not_by_name(platform, slowdown, fast, monkeypatch):
    assert 0 < devices.float64_slowdown(jax.devices()[0], 64) < np.inf
    monkeypatch.setattr(devices, "float64_slowdown", lambda _: slowdown)
    assert Devices((SimpleNamespace(platform=platform),), None).fast_float64 == fast


def test_the_host_stays_usable_when_only_an_accelerator_is_asked_for(tmp_path):
    script = (
        "from offjax.study.runtime.devices import *; keep_the_host_usable(); print(jax.config.jax_platforms)"
    )
    environment = os.environ | {"JAX_PLATFORMS": "cuda"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "cuda,cpu\n"
    _, err = finish(start("sweep", "quick", "--out", tmp_path / "run", JAX_PLATFORMS="absent"), status=2)
    assert "JAX_PLATFORMS" in err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("job", "ids"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_NTASKS": "2", "SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_NTASKS": "4", "SLURM_LOCALID": "1"}, [1, 3]),
        (
            {
                "CUDA_VISIBLE_DEVICES": "3",
                "SLURM_NTASKS": "8",
                "SLURM_LOCALID": "3",
                "SLURM_GPUS_PER_TASK": "1",
            },
            [0],
        ),
        ({"CUDA_VISIBLE_DEVICES": ""}, None),
    ],
)
def test_under_slurm_each_task_takes_its_share_of_the_gpus(job, ids, monkeypatch):
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: asked.update(options))
    for name, value in (job | {"SLURM_STEP_NUM_NODES": "2"}).items():
        monkeypatch.setenv(name, value)
    hosts.connect("auto", None, None)
    assert asked == {"local_device_ids": ids}


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_control_groups_limit_is_the_memory(line, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("123456789\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(line + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUP", tmp_path / "own")
    assert machine.usable_memory() == 123456789


def test_a_folder_can_be_sized_by_a_user_who_has_no_name(tmp_path, monkeypatch):
    def nameless(_):
        raise KeyError("getpwuid(): uid not found")

    (stage := tmp_path / "run/checkpoints/cartpole/seed-0").mkdir(parents=True)
    (stage / "truth-0123456789abcdef.npz").write_text("")
    monkeypatch.setattr("pwd.getpwuid", nameless)
    assert (
        CliRunner().invoke(app, ["sweep", "quick", "--dry-run", "--out", str(tmp_path / "run")]).exit_code
        == 0
    )


def test_the_command_turns_on_jaxs_compile_cache_without_xlas():
    script = "from offjax.cli.common import *; keep_compiled_programs(); import jax; "
    script += "print(jax.config.jax_persistent_cache_enable_xla_caches)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "none\n"


@pytest.mark.parametrize("many_actions", [False, True])
def test_memory_stays_within_what_the_dry_run_says(many_actions, tmp_path):
    config = TRAINED | {
        "seeds": 3,
        "features": ["fourier"],
        "fourier": {"size": 400},
        "rounds": 10,
        "weaker": [],
    }
    if many_actions:
        rng = np.random.default_rng(0)
        log = {
            "obs": rng.normal(size=(5000, 3)),
            "action": np.arange(5000) % 1000,
            "reward": rng.random(5000),
        }
        np.savez(tmp_path / "log.npz", episode=np.arange(5000) // 10, **log)
        config = {"tasks": ["log"], "logs": ["log.npz"], "target": "uniform", "seeds": 3}
    path = config_file(tmp_path, config)
    said = plan_work(offjax.load_config(path), epath.Path(), devices.find_devices(), Progress(False)).budget
    # A child's peak starts from its parent's size, so a small process stands between this one and the sweep.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True)\n"
    )
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = sys.executable, "-m", "offjax", "sweep", path, "--out", tmp_path / "run"
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", script, *command]))
    assert said.memory / 4 < peak < said.memory + said.results


def test_check_passes_here_and_predicts_the_study():
    report = json.loads(finish(start("check", "--json"))[0])
    assert [one["passed"] for one in report["checks"]] == [True] * 6
    assert "would take about" in report["checks"][-1]["seen"]


def test_a_failed_check_names_its_stage_and_spares_the_others(monkeypatch, caplog):
    caplog.set_level("WARNING", "offjax")  # so that the level which the command sets is undone after
    monkeypatch.setattr(
        checks, "CHECKS", {"first": lambda _: within(np.nan, 1, "the error"), "second": lambda _: "fine"}
    )
    done = CliRunner().invoke(app, ["check"])
    assert done.exit_code == 1
    assert "failed: first" in done.stderr
    assert [line.split("|")[2].strip() for line in done.stdout.splitlines()[-2:]] == ["FAILED", "ok"]


def test_rates_are_measured_with_an_accelerators_batches(accelerated, monkeypatch):
    from offjax.check import rates

    for name, small in {"STEPS": 2, "WIDTH": 8, "ACCELERATOR_LANES": (4, 64)}.items():
        monkeypatch.setattr(rates, name, small)
    measured = dataclasses.replace(
        devices.find_devices(), measured_rates=rates.measure_rates(devices.find_devices())
    )
    assert all(0 <= rate < np.inf for rate in measured.rates)
