"""Trained policies and feature maps, loaded from a run folder as plain JAX functions."""

import functools
import json
import tomllib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.agents.learner import Learner
from offjax.agents.networks import Network, identity_scaler
from offjax.agents.schedule import Schedule
from offjax.agents.training import make_learner
from offjax.errors import InputError, unknown
from offjax.features.fourier import FourierMap, FourierParams
from offjax.spaces import Actions, Box, Discrete, Listed
from offjax.store.cache import StageCache
from offjax.store.checkpoints import load_tree
from offjax.store.files import DamagedError, absolute, load_arrays, write_atomically
from offjax.store.folder import FORMAT, Folder, check_format


class Networks(NamedTuple):
    """What training leaves: the actor at each snapshot, of which the last is the target, and the critic."""

    snapshots: Network
    critic: Network

    def actor(self, snapshot: int = -1) -> Network:
        return jax.tree.map(lambda leaf: leaf[snapshot], self.snapshots)


class Index(NamedTuple):
    """`networks.json`: which of a seed's files are current, and what it takes to call them."""

    actions: dict[str, Any]
    obs_size: int
    schedule: dict[str, Any]
    networks: str | None = None
    fourier: str | None = None
    format: int = 1

    @property
    def space(self) -> Any:
        if "levels" in self.actions:
            return Listed(np.array(self.actions["levels"]))
        return (Box if "low" in self.actions else Discrete)(**self.actions)


def networks_like(learner: Learner, obs_size: int, snapshots: int) -> Networks:
    def blank() -> Networks:
        weights = learner.weights(learner.init(jax.random.key(0), jnp.zeros((1, obs_size), jnp.float32)))
        actor, critic = (Network(part, identity_scaler(obs_size)) for part in weights)
        return Networks(jax.tree.map(lambda leaf: jnp.stack([leaf] * snapshots), actor), critic)

    return jax.eval_shape(blank)


def write_index(
    cache: StageCache,
    actions: Actions,
    obs_size: int,
    schedule: Schedule,
    networks: str | None,
    fourier: str | None,
) -> None:
    index = Index(vars(actions), obs_size, schedule.model_dump(), networks, fourier, FORMAT)
    text = json.dumps(index._asdict(), indent=2, default=np.ndarray.tolist)
    write_atomically(cache.path / "networks.json", text.encode())


def load_policy(
    folder: Folder, task: str | None = None, seed: int | None = None
) -> Callable[[Any], jax.Array]:
    """A trained target, from a batch of observations to actions. The seed defaults to the run's first."""
    learner, networks = _networks(*_indexed(folder, task, seed))
    return _plain(functools.partial(learner.act, networks.actor()))


def load_features(
    folder: Folder, name: str = "neural", task: str | None = None, seed: int | None = None
) -> Callable[[Any, Any], jax.Array]:
    """The "neural" or "fourier" features of a run, from batches of observations and actions to vectors."""
    cache, index = _indexed(folder, task, seed)
    if name == "neural":
        learner, networks = _networks(cache, index)
        return _plain(functools.partial(learner.features, networks.critic))
    if name != "fourier":
        raise unknown("feature map", name, ["neural", "fourier"])
    if not index.fourier:
        raise InputError(f"the sweep in {folder} did not use Fourier features")
    arrays = load_arrays(cache.path / index.fourier)
    # Format 1 kept the frequencies alone, already scaled.
    params = FourierParams(**{"centre": np.zeros(1), "scale": np.ones(1)} | arrays)
    return _plain(
        functools.partial(FourierMap(index.space, index.obs_size, len(params.phases)).apply, params)
    )


def paired_seed(folder: Folder, seed: int | None) -> int | None:
    """The run's seed that goes with a sweep's. A run of one seed serves them all."""
    seeds = _config(folder)["seeds"]
    if seed is None or len(seeds) == 1:
        return None
    if seed not in seeds:
        raise InputError(
            f"{folder} has no seed {seed} to pair with; use its seeds, or name one as in DIR:task/0"
        )
    return seed


def _plain(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    @jax.jit
    @jax.default_matmul_precision("highest")
    def call(obs: jax.Array, *action: jax.Array) -> jax.Array:
        return function(obs.reshape(len(obs), -1), *action)

    return call


def _config(folder: Folder) -> dict[str, Any]:
    path = absolute(folder) / "config.toml"
    if not path.exists():
        raise InputError(f"{folder} is not a run folder: it has no config.toml")
    check_format(path.parent)
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is damaged; run the sweep again to write it anew") from error


def _indexed(folder: Folder, task: str | None, seed: int | None) -> tuple[StageCache, Index]:
    config = _config(folder)
    if task is None and len(config["tasks"]) > 1:
        raise InputError(f"{folder} holds several tasks; name one of {', '.join(config['tasks'])}")
    if task is not None and task not in config["tasks"]:
        raise unknown("task", task, config["tasks"])
    task, seed = task or config["tasks"][0], config["seeds"][0] if seed is None else seed
    cache = StageCache(absolute(folder), task, seed)
    if not (path := cache.path / "networks.json").exists():
        raise InputError(f"{folder} holds nothing trained for {task}, seed {seed}")
    try:
        return cache, Index(**json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged; run the sweep again to write it anew") from error


def _networks(cache: StageCache, index: Index) -> tuple[Learner, Networks]:
    if not index.networks:
        raise InputError("this sweep's target was supplied, so nothing was trained")
    schedule = Schedule(**index.schedule)
    learner = make_learner(index.space, schedule)
    like = networks_like(learner, index.obs_size, len(schedule.snapshot_steps))
    try:
        networks = load_tree(cache.path / index.networks, like, numbered=index.format == 1)
    except DamagedError as error:
        raise InputError(f"{error}; run the sweep again to retrain it") from error
    return learner, jax.tree.map(jnp.asarray, networks)
