"""Small sweeps, and ways to run the command, that several test files share."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tomli_w

from offjax.store.packed import PackedMoments, unpack

EXAMPLES = Path(__file__).parents[1] / "examples"
THERMOSTAT = EXAMPLES / "thermostat.py"

# A trained task in seconds. Its policies are poor, which the machinery does not mind.
TRAINED = {
    "tasks": ["cartpole"],
    "seeds": 2,
    "limit": 25,
    "gamma": 0.8,
    "rows": 2000,
    "lanes": 4,
    "ratios": [1],
    "ridges": [1e-2, 1e-4],
    "weaker": [0.5],
    "rounds": 100,
    "features": ["neural"],
    "train": {"steps": 200, "hidden": [8], "batch": 16, "lanes": 4, "snapshots": 4, "warmup": 10},
    "truth": {"states": 8, "episodes": 8, "within": 10},
}
HOPPER = TRAINED | {
    "tasks": ["hopper"],
    "weaker": [],
    "train": TRAINED["train"] | {"steps": 20, "snapshots": 2},
}
SUPPLIED = {
    "tasks": ["room"],
    "env": f"{THERMOSTAT}:make",
    "target": f"{THERMOSTAT}:gentle",
    "features": [f"{THERMOSTAT}:quadratic"],
    "seeds": 1,
    "gamma": 0.8,
    "rows": 25_000,
    "ratios": [1],
    "ridges": [1e-6],
    "rounds": 100,
}


def config_file(folder, config):
    path = folder / "sweep.toml"
    path.write_text(tomli_w.dumps(config))
    return path


def start(*arguments, stop=None, **environment):
    """`stop` is a signal and the pattern of the stored file after which the command gets it."""
    program = [Path(__file__).with_name("stopping.py"), int(stop[0]), stop[1]] if stop else ["-m", "offjax"]
    command = [sys.executable, *map(str, [*program, *arguments])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=os.environ | environment, **pipes)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=580)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def wait_for(process, folder, pattern):
    while not any(folder.glob(pattern)):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def stamps(folder, pattern="**/*"):
    """When each stage's output was written."""
    paths = (folder / "checkpoints").glob(pattern)
    return {path: path.stat().st_mtime_ns for path in paths if path.is_file() and path.suffix != ".json"}


def stored(folder, pattern, seed=0):
    (path,) = folder.glob(f"checkpoints/*/seed-{seed}/{pattern}")
    return dict(np.load(path))


def stored_moments(folder, pattern, seed=0):
    arrays = stored(folder, pattern, seed)
    return unpack(PackedMoments(*(arrays[f"blocks_{name}"] for name in PackedMoments._fields)))


def own_code(folder, text, name="own.py"):
    """Write a user's file, and return the start of a SPEC in it."""
    (folder / name).write_text(f"import jax, jax.numpy as jnp, numpy as np, offjax\n{text}")
    return f"{folder / name}:"


def thermostat_value(x, gamma, action_noise=0.0):
    """The closed form under `action = -0.2 x + noise`, for which x' = 0.7 x + noise."""
    slope = 1 / (1 - gamma * 0.7**2)
    return -slope * (x**2 + gamma * (0.3**2 + action_noise**2) / (1 - gamma))
