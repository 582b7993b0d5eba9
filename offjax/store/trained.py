"""Trained policies and feature maps, loaded from a run folder as plain JAX functions."""

import json
import os
import tomllib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from etils import epath

from offjax.agents.learner import Learner
from offjax.agents.networks import Network, identity_scaler
from offjax.agents.schedule import Schedule
from offjax.agents.training import make_learner
from offjax.errors import InputError, unknown
from offjax.features.fourier import Fourier, fourier_features
from offjax.spaces import Actions, Box, Discrete
from offjax.store.checkpoints import load_tree
from offjax.store.files import DamagedError, absolute, load_arrays, write_atomically
from offjax.store.folder import Shelf, check_format

Folder = str | os.PathLike[str]


class Networks(NamedTuple):
    """What training leaves: the actor at each snapshot, of which the last is the target, and the critic."""

    snapshots: Network
    critic: Network

    def actor(self, snapshot: int = -1) -> Network:
        return jax.tree.map(lambda leaf: leaf[snapshot], self.snapshots)


def networks_like(learner: Learner, obs_size: int, snapshots: int) -> Networks:
    def blank() -> Networks:
        weights = learner.weights(learner.init(jax.random.key(0), jnp.zeros((1, obs_size), jnp.float32)))
        actor, critic = (Network(part, identity_scaler(obs_size)) for part in weights)
        return Networks(jax.tree.map(lambda leaf: jnp.stack([leaf] * snapshots), actor), critic)

    return jax.eval_shape(blank)


def describe_networks(
    shelf: Shelf, actions: Actions, obs_size: int, schedule: Schedule, **files: str
) -> None:
    """Record which of the shelf's files are current, and what it takes to call them."""
    shapes = {"actions": vars(actions), "obs_size": obs_size, "schedule": schedule.model_dump()}
    write_atomically(shelf.path / "networks.json", json.dumps(shapes | files, indent=2).encode())


def load_policy(
    folder: Folder, task: str | None = None, seed: int | None = None
) -> Callable[[Any], jax.Array]:
    """A trained target, from a batch of observations to actions. The seed defaults to the run's first."""
    learner, networks = _networks(*_described(folder, task, seed))
    return _plain(lambda obs: learner.act(networks.actor(), obs))


def load_features(
    folder: Folder, name: str = "neural", task: str | None = None, seed: int | None = None
) -> Callable[[Any, Any], jax.Array]:
    """The "neural" or "fourier" features of a run, from batches of observations and actions to vectors."""
    shelf, record = _described(folder, task, seed)
    if name == "neural":
        learner, networks = _networks(shelf, record)
        return _plain(lambda obs, action: learner.features(networks.critic, obs, action))
    if name != "fourier":
        raise unknown("feature map", name, ["neural", "fourier"])
    if name not in record:
        raise InputError(f"the sweep in {folder} did not use Fourier features")
    drawn = Fourier(**{key: jnp.asarray(v) for key, v in load_arrays(shelf.path / record[name]).items()})
    return _plain(lambda obs, action: fourier_features(_actions(record), drawn, obs, action))


def parse_run_spec(spec: str) -> tuple[str, str | None, int | None] | None:
    """The folder, task and seed of `DIR`, `DIR:task` or `DIR:task/seed`; None if it names no run folder."""
    for end in [
        len(spec),
        *(i for i, letter in enumerate(spec) if letter == ":" and spec[i + 1 : i + 3] != "//"),
    ]:
        if end and (epath.Path(spec[:end]) / "config.toml").exists():
            task, _, seed = spec[end + 1 :].rpartition("/")
            if seed.isdigit():
                return spec[:end], task or None, int(seed)
            return spec[:end], spec[end + 1 :] or None, None
    return None


def _plain(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    return jax.jit(jax.default_matmul_precision("highest")(function))


def _described(folder: Folder, task: str | None, seed: int | None) -> tuple[Shelf, dict[str, Any]]:
    root = absolute(folder)
    if not (root / "config.toml").exists():
        raise InputError(f"{folder} is not a run folder: it has no config.toml")
    check_format(root)
    config = tomllib.loads((root / "config.toml").read_text())
    if task is None and len(config["tasks"]) > 1:
        raise InputError(f"{folder} holds several tasks; name one of {', '.join(config['tasks'])}")
    if task is not None and task not in config["tasks"]:
        raise unknown("task", task, config["tasks"])
    task, seed = task or config["tasks"][0], config["seeds"][0] if seed is None else seed
    shelf = Shelf(root, task, seed)
    if not (shelf.path / "networks.json").exists():
        raise InputError(f"{folder} holds nothing trained for {task}, seed {seed}")
    return shelf, json.loads((shelf.path / "networks.json").read_bytes())


def _actions(record: dict[str, Any]) -> Actions:
    return (Box if "low" in record["actions"] else Discrete)(**record["actions"])


def _networks(shelf: Shelf, record: dict[str, Any]) -> tuple[Learner, Networks]:
    if "networks" not in record:
        raise InputError("this sweep's target was supplied, so nothing was trained")
    schedule = Schedule(**record["schedule"])
    learner = make_learner(_actions(record), schedule)
    like = networks_like(learner, record["obs_size"], len(schedule.snapshot_steps))
    try:
        return learner, jax.tree.map(jnp.asarray, load_tree(shelf.path / record["networks"], like))
    except DamagedError as error:
        raise InputError(f"{error}; run the sweep again to retrain it") from error
