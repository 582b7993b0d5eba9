"""Users' environments, policies and features: tried on a small batch, and refused before any work."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from offjax.envs.contract import Env
from offjax.errors import InputError
from offjax.features.policy import FeatureMap, Policy
from offjax.spaces import Actions, Box, Discrete
from offjax.store.files import digest
from offjax.store.spec import load_spec, source_files
from offjax.store.trained import load_features, load_policy, parse_run_spec

_NOT_TRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def user_env(spec: str, options: dict[str, Any]) -> tuple[Env, str]:
    """The environment, and a fingerprint of its code."""
    found = load_spec(spec)
    env = _attempt(f"env {spec}", found, **options) if callable(found) else found
    if not isinstance(env, Env) or not isinstance(env.actions, Discrete | Box):
        raise InputError(
            f"env {spec}: expected an offjax.Env with Discrete or Box actions, but got {_shown(env)}"
        )
    if not isinstance(env.limit, int) or env.limit < 1:
        raise InputError(f"env {spec}: expected a limit of at least 1 step, but got {env.limit!r}")
    key = jax.random.key(0)
    started = _attempt(f"env {spec}: reset", jax.eval_shape, env.reset, key)
    if not isinstance(started, tuple) or len(started) != 2 or getattr(started[1], "ndim", 0) != 1:
        raise InputError(f"env {spec}: expected reset to give (state, obs vector), but got {_shown(started)}")
    action = jax.eval_shape(lambda: env.actions.sample(key, 1)[0])
    stepped = _attempt(f"env {spec}: step", jax.eval_shape, env.step, key, started[0], action)
    expected = (*started, jax.ShapeDtypeStruct((), np.float32), jax.ShapeDtypeStruct((), bool))
    shapes = [jax.tree.map(lambda leaf: leaf.shape, tree) for tree in (stepped, expected)]
    if shapes[0] != shapes[1] or _shown(stepped[0]) != _shown(started[0]):
        wanted = f"(state, obs, reward, terminated) as {_shown(expected)}"
        raise InputError(f"env {spec}: expected step to give {wanted}, but got {_shown(stepped)}")
    return env, digest(_code(spec), options)


def policy_function(spec: str, actions: Actions | None) -> Callable[..., Any]:
    if spec == "uniform" and isinstance(actions, Discrete):
        return lambda obs: jnp.full((len(obs), actions.n), 1 / actions.n)
    if spec == "uniform" and isinstance(actions, Box):
        return lambda obs, key: actions.sample(key, len(obs))
    return load_policy(*run) if (run := parse_run_spec(spec)) else _function(spec)


def try_policy(spec: str, function: Callable[..., Any], obs: np.ndarray) -> np.ndarray:
    extra = {"key": jax.random.key(0)} if _samples(function) else {}
    return _numbers(f"policy {spec}", _attempt(f"policy {spec}", function, jnp.asarray(obs), **extra))


def user_policy(spec: str, actions: Actions, obs: np.ndarray) -> tuple[Policy, str]:
    """The policy, and a fingerprint of its code and of its answers, which reflect weights that it loads."""
    function, rows = policy_function(spec, actions), len(obs)
    out = try_policy(spec, function, obs)
    chances = isinstance(actions, Discrete) and out.shape == (rows, actions.n)
    if isinstance(actions, Box):
        wanted = f"actions of shape ({rows}, {actions.n})"
        valid = out.shape == (rows, actions.n) or (actions.n == 1 and out.shape == (rows,))
    elif chances:
        wanted = "probabilities that are not negative and sum to 1 in each row"
        valid = out.min() >= 0 and np.allclose(out.sum(1), 1, atol=1e-3)
    else:
        wanted = f"actions 0 to {actions.n - 1} of shape ({rows},) or probabilities {rows, actions.n}"
        valid = out.shape == (rows,) and bool(np.isin(out, range(actions.n)).all())
    if not valid:
        got = f"{_shown(out)} from {out.min():g} to {out.max():g}"
        raise InputError(f"policy {spec}: expected {wanted} for {rows} observations, but got {got}")

    dtype = np.int32 if isinstance(actions, Discrete) and not chances else np.float32
    shape = (actions.n,) if chances or isinstance(actions, Box) else ()
    if _samples(function):
        policy = Policy(lambda _, key, obs: _as(function(obs, key=key), dtype, shape), "samples")
    else:
        call = _traceable(function, dtype, shape, obs)
        policy = Policy(lambda _, key, obs: call(obs))
    return Policy(policy.apply, "probabilities") if chances else policy, digest(_code(spec), _rounded(out))


def user_features(spec: str, obs: np.ndarray, action: np.ndarray) -> tuple[FeatureMap, str]:
    run = parse_run_spec(spec)
    function = load_features(run[0], "neural", *run[1:]) if run else _function(spec)
    what = f"features {spec}"
    out = _numbers(what, _attempt(what, function, jnp.asarray(obs), jnp.asarray(action)))
    if out.ndim != 2 or len(out) != len(obs) or not out.size:
        given = f"obs {_shown(obs)} and action {_shown(action)}"
        raise InputError(f"{what}: expected shape ({len(obs)}, d) for {given}, but got {_shown(out)}")
    call = _traceable(function, np.float32, out.shape[1:], obs, action)
    return FeatureMap(lambda _, obs, action: call(obs, action), out.shape[1]), digest(
        _code(spec), _rounded(out)
    )


def _function(spec: str) -> Callable[..., Any]:
    if not callable(found := load_spec(spec)):
        raise InputError(f"{spec}: expected a function, but got {_shown(found)}")
    return found


def _code(spec: str) -> Any:
    if spec == "uniform":
        return spec
    return parse_run_spec(spec) or (spec.rpartition(":")[2], source_files(spec))


def _rounded(out: np.ndarray) -> np.ndarray:
    """Coarse enough that another device's rounding seldom shows."""
    return np.round(out / (np.abs(out.astype(float)).max() or 1), 3).astype(np.float32) + 0.0


def _samples(function: Callable[..., Any]) -> bool:
    return "key" in inspect.signature(function).parameters


def _as(out: Any, dtype: Any, shape: tuple[int, ...], numpy: Any = jnp) -> Any:
    return numpy.asarray(out).astype(dtype).reshape(len(out), *shape)


def _traceable(function: Callable[..., Any], dtype: Any, shape: tuple[int, ...], *example: Any) -> Any:
    """The function itself if JAX can trace it; a NumPy one runs on the host through a callback."""

    def on_host(*args: Any) -> jax.Array:
        def call(*args: Any) -> np.ndarray:
            return _as(function(*map(np.asarray, args)), dtype, shape, np)

        like = jax.ShapeDtypeStruct((len(args[0]), *shape), dtype)
        return jax.pure_callback(call, like, *args, vmap_method="sequential")

    try:
        jax.eval_shape(function, *example)
    except _NOT_TRACEABLE:
        return on_host
    return lambda *args: _as(function(*args), dtype, shape)


def _attempt(what: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    try:
        return function(*args, **keywords)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{what} failed with {type(error).__name__}: {cause}") from error


def _numbers(what: str, out: Any) -> np.ndarray:
    if (
        not isinstance(out, np.ndarray | jax.Array | list)
        or (array := np.asarray(out)).dtype.kind not in "biuf"
    ):
        raise InputError(f"{what}: expected an array of numbers, but got {_shown(out)}")
    if not np.isfinite(array).all():
        raise InputError(f"{what}: expected finite numbers, but got NaN or infinity")
    return array


def _shown(value: Any) -> str:
    def name(leaf: Any) -> str:
        return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "dtype") else type(leaf).__name__

    return "None" if value is None else str(jax.tree.map(name, value)).replace("'", "")
