"""A task made ready to run: its simulator or logs, its policies and its feature maps."""

import dataclasses
import functools
import importlib.metadata
import logging
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from offjax.agents.training import make_learner
from offjax.envs import registry
from offjax.envs.contract import Env
from offjax.envs.lanes import Simulator, Stepper, obs_size
from offjax.errors import InputError
from offjax.features.feature_map import FeatureMap
from offjax.features.given import GivenMap, given_on
from offjax.features.registry import FEATURE_MAPS, MapSetup
from offjax.policy import Policy, policy_in, policy_on
from offjax.spaces import Actions, Box, Discrete, namespace
from offjax.store.files import digest
from offjax.store.fingerprints import function_fingerprint
from offjax.store.folder import parse_run_spec
from offjax.store.spec import resolve_features, resolve_policy
from offjax.study.config import LogSource, Task
from offjax.study.user_env import load_env
from offjax.user_function import UserFunction

if TYPE_CHECKING:
    from offjax.data.log import Log

PROBE_ROWS = 67  # unlike any usual width, so that a transposed answer shows


class Fingerprints(NamedTuple):
    env: str | None
    target: str | None  # None if it is trained
    sources: dict[str, str]  # of behaviours and logs
    features: dict[str, str]


class Data(NamedTuple):
    """Where a task's rows come from."""

    simulator: Simulator | None
    logs: dict[str, "Log"]
    obs_size: int
    engine: str  # of MuJoCo, if that steps the task
    env_fingerprint: str | None
    log_fingerprints: dict[str, str]


class ResolvedTask(NamedTuple):
    data: Data
    target: Policy
    behaviours: dict[str, Policy]
    features: dict[str, FeatureMap]
    fingerprints: Fingerprints


def pairs_seeds(task: Task) -> bool:
    """Whether it takes anything from a run folder without naming a seed, and so differs by seed."""
    specs = [task.target or "", *task.behaviours.values(), *task.features.values()]
    return any(run and run.seed is None for run in map(parse_run_spec, specs))


def resolve_data(task: Task) -> Data:
    from offjax.data.log import aligned, scored_among

    targets = [] if task.env else scored_among([task.target])
    logs = aligned({name: _read(name, source, targets) for name, source in task.logs.items()})
    prints = {name: _log_fingerprint(log) for name, log in logs.items()}
    if not task.env:
        return Data(None, logs, next(iter(logs.values())).obs.shape[1], "", None, prints)
    simulator, engine, fingerprint = _simulator(task)
    size = obs_size(simulator)
    logs = {name: _as_simulated(name, log, simulator.actions, size) for name, log in logs.items()}
    return Data(simulator, logs, size, engine, fingerprint, prints)


def resolve_task(task: Task, data: Data, seed: int) -> ResolvedTask:
    simulator, logs = data.simulator, list(data.logs.values())

    @functools.cache
    def probe() -> tuple[np.ndarray, np.ndarray]:
        assert simulator
        key = jax.random.key(0)
        obs = jax.jit(simulator.start)(jax.random.split(key, PROBE_ROWS)).obs
        return np.asarray(obs), np.asarray(simulator.actions.sample(key, PROBE_ROWS))

    def policy(spec: str) -> Policy:
        given, name = (
            resolve_policy(spec, ["uniform", *(logs[0].targets if logs else ())], seed),
            f"policy {spec}",
        )
        return (
            policy_in(simulator.actions, given, probe()[0], name)
            if simulator
            else policy_on(logs, given, name)
        )

    def feature_map(spec: str, actions: Actions) -> FeatureMap:
        given, name = resolve_features(spec, FEATURE_MAPS, seed), f"features {spec}"
        if isinstance(given, str):
            return FEATURE_MAPS[given](MapSetup(actions, data.obs_size, task.train, task.fourier))
        return GivenMap(UserFunction(name, given, probe())) if simulator else given_on(logs[0], given, name)

    target = policy(task.target) if task.target else _learners_policy(simulator, task)
    behaviours = {name: policy(spec) for name, spec in task.behaviours.items()}
    features = {name: feature_map(spec, target.actions) for name, spec in task.features.items()}
    fingerprints = Fingerprints(
        data.env_fingerprint,
        _policy_fingerprint(target) if task.target else None,
        data.log_fingerprints | {name: _policy_fingerprint(one) for name, one in behaviours.items()},
        {
            name: function_fingerprint(one.function) if isinstance(one, GivenMap) else task.features[name]
            for name, one in features.items()
        },
    )
    return ResolvedTask(data, target, behaviours, features, fingerprints)


def _learners_policy(simulator: Any, task: Task) -> Policy:
    learner = make_learner(simulator.actions, task.train)
    return Policy(lambda actor, _, obs: namespace(obs).asarray(learner.act(actor, obs)), simulator.actions)


def _policy_fingerprint(policy: Policy) -> str:
    code = function_fingerprint(policy.source) if policy.source else "uniform"
    return digest(code, vars(policy.actions))


def _simulator(task: Task) -> tuple[Simulator, str, str]:
    physics, engine = registry.Physics(task.backend, task.integrator, task.engine, task.limit), ""
    code: Any
    made: Any
    if ":" in task.env and task.env.partition(":")[0] not in registry.FAMILIES:
        made, code = load_env(task.env, task.options)
    elif task.options:
        raise InputError(f"{task.env} takes no options; they are for tabular tasks and your own env")
    else:
        family, made = registry.family_of(task.env, task.backend), registry.build(task.env, physics)
        code = task.env, [importlib.metadata.version(library) for library in family.libraries]
        engine = registry.engine_for(physics) if family is registry.FAMILIES["mujoco"] else ""
    if isinstance(made, Env):
        made = Stepper(dataclasses.replace(made, limit=task.limit or made.limit))
    # The engines share their physics, so a run may move between a GPU and a CPU unless it names one.
    return (
        made,
        engine,
        digest(registry.VERSION, code, task.backend, task.integrator, task.engine, made.limit),
    )


def _read(name: str, source: LogSource, targets: list[str]) -> "Log":
    from offjax.data.log import read_log

    options: Any = source.model_dump()
    log = read_log(options.pop("path"), **options, targets=targets)
    for guess in log.audit.guesses:
        keys = [option for option in guess.options if option in LogSource.model_fields]
        remedy = f" In a config, set its `{'` or `'.join(keys)}`." if keys else ""
        logging.getLogger("offjax").warning("log %s: %s.%s", name, guess.text, remedy)
    return log


def _log_fingerprint(log: "Log") -> str:
    columns = log.obs, log.action, log.reward, log.next_obs, log.terminated, log.episode
    return digest(columns, log.obs_shape, log.obs_names, log.action_labels, repr(log.obs_coding))


def _as_simulated(name: str, log: "Log", actions: Discrete | Box, size: int) -> "Log":
    """The log in the shapes and types that the simulator gives, which are those that its policies take."""
    if log.obs.shape[1] != size:
        raise InputError(f"log {name}: expected observations of {size} numbers, but got {log.obs.shape[1]}")
    width = log.action[0].size
    if isinstance(actions, Box) and width != actions.n:
        raise InputError(f"log {name}: expected actions of {actions.n} numbers, but got {width}")
    if isinstance(actions, Discrete) and (width != 1 or not np.isin(log.action, actions.levels).all()):
        raise InputError(f"log {name}: expected actions 0 to {actions.n - 1}, but got others")
    action = log.action.reshape(-1, *actions.shape).astype(
        np.float32 if isinstance(actions, Box) else np.int32
    )
    obs, next_obs = (column.astype(np.float32) for column in (log.obs, log.next_obs))
    return dataclasses.replace(log, obs=obs, action=action, next_obs=next_obs)
