"""A task made ready to run: its environment or logs, its policies and its feature maps."""

import dataclasses
import functools
import logging
from typing import Any

import jax
import numpy as np

from offjax.agents.learner import Learner
from offjax.agents.training import make_learner
from offjax.envs.contract import Env
from offjax.envs.lanes import start_lanes
from offjax.envs.registry import make_env
from offjax.errors import InputError, unknown
from offjax.features.fourier import fourier_features, joined
from offjax.features.policy import FeatureMap, Policy
from offjax.spaces import Actions, Box, Discrete
from offjax.store.files import digest
from offjax.store.trained import parse_run_spec
from offjax.study import user_code
from offjax.study.config import LogSource, Task

PROBE_ROWS = 67  # unlike any usual width, so that a transposed answer shows


@dataclasses.dataclass
class Subject:
    """`prints` holds a fingerprint for the env and for each of the user's functions and logs."""

    env: Env | None
    actions: Actions
    obs_size: int
    learner: Learner | None
    target: Policy
    behaviours: dict[str, Policy]
    features: dict[str, FeatureMap]
    logs: dict[str, Any]
    prints: dict[str, str]


def build_subject(task: Task) -> Subject:
    logs = {name: _read(name, source) for name, source in task.logs.items()}
    prints = {f"log {name}": digest(*_log_columns(log)) for name, log in logs.items()}
    env = levels = None
    if task.env:
        env, prints["env"] = _make_env(task)
        actions, obs_size = env.actions, jax.eval_shape(env.reset, jax.random.key(0))[1].shape[0]
    else:
        actions, levels = _logged_actions(task, list(logs.values()))
        obs_size = next(iter(logs.values())).obs.shape[1]
    for name, log in logs.items():
        _check_log(name, log, actions, obs_size)

    @functools.cache
    def probe() -> tuple[np.ndarray, np.ndarray]:
        key = jax.random.key(0)
        obs = start_lanes(env, key, PROBE_ROWS).obs if env else _probe_obs(next(iter(logs.values())))
        return np.asarray(obs), np.asarray(actions.sample(key, PROBE_ROWS))

    learner = make_learner(actions, task.train) if task.trained else None
    if learner:
        target = Policy(lambda actor, _, obs: learner.act(actor, obs))
    elif levels is None:
        target, prints["target"] = user_code.user_policy(task.target or "", actions, probe()[0])
    else:
        given, prints["target"] = user_code.user_policy(task.target or "", Discrete(len(levels)), probe()[0])
        target = Policy(lambda *inputs: given.apply(*inputs) @ actions.encode(levels), "probabilities")
    behaviours, features = {}, {}
    for name, spec in task.behaviours.items():
        behaviours[name], prints[f"behaviour {name}"] = user_code.user_policy(spec, actions, probe()[0])
    for name, spec in task.features.items():
        if spec == "fourier":
            features[name] = FeatureMap(functools.partial(fourier_features, actions), task.fourier.size)
        elif spec == "neural" and learner:
            blocks = actions.n if isinstance(actions, Discrete) else 1
            features[name] = FeatureMap(learner.features, blocks * task.train.hidden[-1])
        elif ":" in spec or parse_run_spec(spec):
            features[name], prints[f"features {name}"] = user_code.user_features(spec, *probe())
        else:
            raise unknown("features", spec, ["neural", "fourier", "file.py:function"])
    return Subject(env, actions, obs_size, learner, target, behaviours, features, logs, prints)


def fourier_inputs(subject: Subject, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.asarray(jax.jit(joined, static_argnums=0)(subject.actions, obs, action))


def log_actions(log: Any, actions: Actions) -> np.ndarray:
    if isinstance(actions, Discrete):
        return log.action.reshape(-1).astype(np.int32)
    return log.action.reshape(len(log.action), -1).astype(np.float32)


def _make_env(task: Task) -> tuple[Env, str]:
    if ":" in task.env and task.env.split(":")[0] not in ("gymnax", "brax"):
        env, fingerprint = user_code.user_env(task.env, task.options)
    elif task.options:
        raise InputError(f"{task.env} takes no options; they are for tabular tasks and your own env")
    else:
        env, fingerprint = make_env(task.env, task.backend, task.integrator), task.env
    env = dataclasses.replace(env, limit=task.limit or env.limit)
    return env, digest(fingerprint, task.backend, task.integrator, env.limit)


def _read(name: str, source: LogSource) -> Any:
    from offjax.data.log import read_log

    options: Any = source.model_dump()
    log = read_log(options.pop("path"), **options)
    for guess in log.audit.guesses:
        logging.getLogger("offjax").warning(
            "log %s: %s. In a config, set its `ends` or `time_limit`.", name, guess.text
        )
    return log


def _log_columns(log: Any) -> tuple[np.ndarray, ...]:
    return log.obs, log.action, log.reward, log.next_obs, log.terminated, log.episode


def _probe_obs(log: Any) -> np.ndarray:
    return log.obs[np.linspace(0, len(log.obs) - 1, PROBE_ROWS).astype(int)].astype(np.float32)


def _logged_actions(task: Task, logs: list[Any]) -> tuple[Actions, Any]:
    """Discrete if the logs hold whole numbers and the target gives ids or probabilities.

    The logged ids come too, if the target's probabilities are for them alone.
    """
    logged = [log.action.reshape(len(log.action), -1) for log in logs]
    low, high = min(a.min() for a in logged), max(a.max() for a in logged)
    if logged[0].shape[1] == 1 and low >= 0 and all((a % 1 == 0).all() for a in logged):
        spec, known, levels = task.target or "", Discrete(int(high) + 1), np.unique(np.concatenate(logged))
        function = user_code.policy_function(spec, Discrete(len(levels)))
        out = user_code.try_policy(spec, function, _probe_obs(logs[0]))
        if out.ndim == 2 and (out.shape[1] > 1 or spec == "uniform"):
            return (
                (known, levels.astype(int)) if out.shape[1] == len(levels) else (Discrete(out.shape[1]), None)
            )
        if out.dtype.kind in "biu" or all(a.dtype.kind in "biu" for a in logged):
            return Discrete(max(known.n, int(out.max()) + 1)), None
    return Box(logged[0].shape[1], float(low), float(high)), None


def _check_log(name: str, log: Any, actions: Actions, obs_size: int) -> None:
    if log.obs.dtype.kind not in "biuf" or log.obs.shape[1] != obs_size:
        got = f"{log.obs.shape[1]} of type {log.obs.dtype}"
        raise InputError(f"log {name}: expected observations of {obs_size} numbers, but got {got}")
    width = log.action.size // len(log.action)
    if isinstance(actions, Box) and width != actions.n:
        raise InputError(f"log {name}: expected actions of {actions.n} numbers, but got {width}")
    if isinstance(actions, Discrete) and (width != 1 or not np.isin(log.action, range(actions.n)).all()):
        raise InputError(f"log {name}: expected actions 0 to {actions.n - 1}, but got others")
