"""Ways to run MJX's step, timed side by side. On a GPU, one run picks the winner.

Run: python benchmarks/physics.py [TASK ...]. Each variant has a process of its own, since one is an XLA flag.
They compile at once and are timed in turn.
"""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import filelock
from timing import header, row, timed

STEPS = 25
COMMAND_BUFFERS = {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"}
VARIANTS = {"default": {}, "command buffers": COMMAND_BUFFERS, "fixed solver loop": {}, "Warp": {}}


def fix_the_solver_loop(mjx: Any, locomotion: Any) -> None:
    """Newton's method keeps nothing but its iterate, so four solves of one iteration equal one of four."""
    import jax

    iterations, locomotion.SOLVER_ITERATIONS, solve = locomotion.SOLVER_ITERATIONS, 1, mjx.solve

    def iterate(model: Any, data: Any) -> Any:
        data = solve(model, data)
        return data.replace(qacc_warmstart=data.qacc)

    mjx.solve = lambda model, data: jax.lax.fori_loop(
        0, iterations, lambda _, data: iterate(model, data), data
    )


def time_variant(task: str, variant: str, turn: str) -> None:
    import jax

    from offjax.envs import locomotion, quiet
    from offjax.envs.lanes import Stepper
    from offjax.envs.registry import make_env

    with quiet.quietly():
        from mujoco import mjx

    widths = (64, 256) if jax.default_backend() == "cpu" else (640, 35_000)
    if variant == "fixed solver loop":
        fix_the_solver_loop(mjx, locomotion)
    if variant == "Warp":
        mjx.put_model = functools.partial(mjx.put_model, impl="warp")
        mjx.make_data = functools.partial(mjx.make_data, impl="warp", naconmax=32 * max(widths), njmax=128)
    simulator = Stepper(make_env(task, engine="mjx"))

    def step(lanes: Any, keys: jax.Array) -> Any:
        return simulator.step(keys, lanes, simulator.actions.sample(keys[0], len(keys)), 1000)[0], None

    for width in widths:
        keys, began = jax.random.split(jax.random.key(0), (STEPS, width)), time.perf_counter()
        program = (
            jax.jit(lambda keys: jax.lax.scan(step, simulator.start(keys[0]), keys)[0]).lower(keys).compile()
        )
        compiling = time.perf_counter() - began
        with filelock.FileLock(turn):
            run = timed(lambda program=program, keys=keys: jax.block_until_ready(program(keys)))
        row(task, variant, width, compiling, 1000 * run.best / STEPS)


def main(tasks: list[str]) -> None:
    header("task", "variant", "lanes", "compile s", "ms a step")
    with tempfile.NamedTemporaryFile() as turn:
        processes = []
        for task in tasks:
            for variant, environment in VARIANTS.items():
                if variant == "Warp" and not importlib.util.find_spec("warp"):
                    row(task, variant, "", "", "not run: it needs warp-lang")
                    continue
                shared = os.environ | environment | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
                processes.append(
                    subprocess.Popen(
                        [sys.executable, __file__, "--one", task, variant, turn.name], env=shared
                    )
                )
        sys.exit(max(process.wait() for process in processes))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        time_variant(*sys.argv[2:])
    else:
        main(sys.argv[1:] or ["walker2d", "ant"])
