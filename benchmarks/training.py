"""DQN and TD3 over five seeds, batched as a sweep batches them, beside rejax with equal work per step."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from timing import header, row, timed

import offjax
from offjax.agents.schedule import Schedule
from offjax.agents.training import Training
from offjax.envs.lanes import Stepper
from offjax.study.plan import key_for
from offjax.study.runtime.devices import batches, find_devices, stacked

SEEDS = 5
CASES = [
    ("DQN", "CartPole-v1", {"steps": 1000, "batch": 128, "hidden": [100] * 3}),
    ("TD3", "Pendulum-v1", {"steps": 500, "batch": 256, "hidden": [64] * 2}),
    ("TD3", "Pendulum-v1", {"steps": 100, "batch": 256, "hidden": [256] * 3}),
]


def train_all(env: str, schedule: Schedule) -> tuple[float, float]:
    devices, training = find_devices(), Training(Stepper(offjax.make_env(f"gymnax:{env}")), schedule)
    width = devices.batch_size(SEEDS, 1)
    program = devices.jit_vmap(lambda key: training.run(jax.random.wrap_key_data(key)))
    groups = [stacked(keys, width) for keys in batches([key_for(seed) for seed in range(SEEDS)], width)]
    with ThreadPoolExecutor(devices.workers) as pool:
        run = timed(lambda: list(pool.map(lambda keys: jax.device_get(program(keys)), groups)), repeats=1)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.result))
    return run.first - run.best, run.best


def main(rejax_python: str | None) -> None:
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # as `offjax sweep` sets it
    header("five seeds", "compile s", "ms a step", "rejax compile s", "rejax ms a step", "speed-up")
    for learner, env, settings in CASES:
        settings |= {"lanes": 16, "updates": 2, "warmup": 4}
        compiling, running = train_all(env, Schedule(**settings, lookahead=1))
        per_step, theirs = 1000 / settings["steps"], ["not run"] * 3
        if rejax_python:
            request = json.dumps(settings | {"learner": learner, "env": env, "seeds": SEEDS})
            command = [rejax_python, str(Path(__file__).with_name("rival_rejax.py")), request]
            seconds = json.loads(subprocess.check_output(command).splitlines()[-1])
            theirs = [seconds[0], seconds[1] * per_step, f"{seconds[1] / running:.1f}x"]
        row(f"{learner} on {env}, layers {settings['hidden']}", compiling, running * per_step, *theirs)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
