"""A user's environment: tried before any work, and refused with what was expected and what came."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from offjax.envs.contract import Env
from offjax.errors import InputError, first_line
from offjax.spaces import Box, Discrete
from offjax.store.files import digest
from offjax.store.fingerprints import program_fingerprint, value_fingerprint
from offjax.store.spec import load_spec
from offjax.user_function import described


def load_env(spec: str, options: dict[str, Any]) -> tuple[Env, str]:
    """The environment, and its fingerprint."""
    name, found = f"env {spec}", load_spec(spec)
    env = _attempt(name, found, **options) if callable(found) else found
    if not isinstance(env, Env) or not isinstance(env.actions, Discrete | Box):
        raise InputError(
            f"{name}: expected an offjax.Env with Discrete or Box actions, but got {described(env)}"
        )
    if not isinstance(env.limit, int) or env.limit < 1:
        raise InputError(f"{name}: expected a limit of at least 1 step, but got {env.limit!r}")
    key = jax.random.key(0)
    started = _attempt(f"{name}: reset", jax.eval_shape, env.reset, key)
    if not isinstance(started, tuple) or len(started) != 2 or getattr(started[1], "ndim", 0) != 1:
        raise InputError(f"{name}: expected reset to give (state, obs vector), but got {described(started)}")
    action = jax.eval_shape(lambda: env.actions.sample(key, 1)[0])
    stepped = _attempt(f"{name}: step", jax.eval_shape, env.step, key, started[0], action)
    expected = (*started, jax.ShapeDtypeStruct((), np.float32), jax.ShapeDtypeStruct((), bool))
    shapes = [jax.tree.map(lambda leaf: leaf.shape, tree) for tree in (stepped, expected)]
    if shapes[0] != shapes[1] or described(stepped[0]) != described(started[0]):
        wanted = f"(state, obs, reward, terminated) as {described(expected)}"
        raise InputError(f"{name}: expected step to give {wanted}, but got {described(stepped)}")

    def reset_and_step(key: jax.Array, state: Any, action: jax.Array) -> Any:
        return env.reset(key), env.step(key, state, action)

    code = program_fingerprint(reset_and_step, key, started[0], action) or value_fingerprint(name, env)
    return env, digest(code, vars(env.actions), env.deterministic, env.observes_clock)


def _attempt(name: str, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    try:
        return function(*args, **keywords)
    except Exception as error:
        raise InputError(f"{name} failed with {first_line(error)}") from error
