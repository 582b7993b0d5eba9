"""How fast this machine does each kind of a sweep's work."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from offjax.agents.networks import MLP
from offjax.agents.training import Training
from offjax.envs.contract import Env
from offjax.envs.lanes import Stepper
from offjax.envs.registry import make_env
from offjax.features import sums
from offjax.features.reducer import RegressionRows
from offjax.machine import usable_cores
from offjax.spaces import Box
from offjax.study.config import Config
from offjax.study.cost import Rates
from offjax.study.runtime.devices import Devices
from offjax.study.stages.rollouts import CHUNK_ROWS
from offjax.study.stages.train import update_flops

WIDTH = 256
STEPS = 20
CPU_LANES, ACCELERATOR_LANES = (20, 500), (640, 32_000)


def measure_rates(devices: Devices) -> Rates:
    def seconds(work: Callable[[], Any]) -> float:
        """On a CPU, a sweep's workers fill the cores that one piece of work leaves idle."""
        clock = time.perf_counter if devices.accelerated else time.process_time
        jax.block_until_ready(work())
        times = []
        for _ in range(3):
            began = clock()
            jax.block_until_ready(work())
            times.append(clock() - began)
        return min(times) / (1 if devices.accelerated else usable_cores() / len(devices.local))

    few, many = ACCELERATOR_LANES if devices.accelerated else CPU_LANES
    began = time.perf_counter()
    latency, loaded = (seconds(_stepping(devices, lanes)) / STEPS for lanes in (few, many))
    compiling = (time.perf_counter() - began) / 2
    per_lane = max(loaded - latency, 0) / (many - few)
    updating, flops = _updating(devices)
    jobs = 64 if devices.accelerated else 4
    return Rates(
        physics=per_lane,
        sequential_physics=max(latency - few * per_lane, 0),
        physics_programs=compiling / min(usable_cores(), 3),  # tasks compile side by side, but trace in turn
        training_flops=seconds(updating) / flops,
        float32_flops=seconds(_predicting(devices, jobs)) / (jobs * CHUNK_ROWS * 6 * WIDTH**2),
        float64_flops=seconds(_summing(devices, jobs)) / (jobs * CHUNK_ROWS * 4 * WIDTH**2),
    )


def _stepping(devices: Devices, lanes: int) -> Callable[[], Any]:
    hopper, keys = Stepper(make_env("hopper")), jax.random.split(jax.random.key(0), (STEPS, lanes))

    def step(state: Any, keys: jax.Array) -> Any:
        return hopper.step(keys, state, hopper.actions.sample(keys[0], lanes), hopper.limit)[0], None

    program = devices.jit(lambda keys: jax.lax.scan(step, hopper.start(keys[0]), keys)[0])
    return lambda: program(keys)


def _updating(devices: Devices) -> tuple[Callable[[], Any], float]:
    """Hopper's schedule with its physics taken out."""
    config, obs = Config.model_validate({"tasks": ["hopper"]}), jnp.zeros(11)
    schedule = config.task["hopper"].train.model_copy(update={"warmup": 0, "lookahead": 1, "steps": STEPS})
    still = Env(
        lambda _: (obs, obs), lambda _, state, action: (state, obs, action[0], jnp.bool_(False)), Box(3), 10
    )
    training, steps = Training(Stepper(still), schedule), STEPS if devices.accelerated else 3
    keys = jax.random.split(jax.random.key(0), len(config.seeds) if devices.accelerated else 1)
    program = devices.jit_vmap(lambda key: training.advance(key, training.begin(key), 0, steps))
    return lambda: program(keys), len(keys) * steps * schedule.updates * update_flops(
        schedule, still.actions, 11
    )


def _predicting(devices: Devices, jobs: int) -> Callable[[], Any]:
    network, rows = MLP((WIDTH,) * 3, 1), jnp.ones((CHUNK_ROWS * (jobs if devices.accelerated else 1), WIDTH))
    weights = network.init(jax.random.key(0), rows[:1])
    program = devices.jit(jax.default_matmul_precision("highest")(network.apply))
    return lambda: [program(weights, rows) for _ in range(1 if devices.accelerated else jobs)]


def _summing(devices: Devices, jobs: int) -> Callable[[], Any]:
    def featurize(_: Any, phi: jax.Array) -> dict[str, RegressionRows]:
        return {"": RegressionRows(phi, phi + 1, phi[:, 0], phi[:, 0] < 0, phi[:, 0])}

    summation = sums.summation(
        featurize, {"": sums.Layout(WIDTH)}, devices.accelerated, not devices.fast_float64, devices.jit
    )
    chunk, totals = jnp.ones((jobs, CHUNK_ROWS, WIDTH)), summation.begin([np.zeros(())] * jobs, jobs)

    def work() -> Any:
        nonlocal totals
        totals = summation.add(totals, chunk)
        return totals

    return work
