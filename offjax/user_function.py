"""A user's policy or feature function: tried once, then called with checks, on the host or in a trace."""

import functools
import gc
import inspect
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from offjax.errors import InputError, first_line
from offjax.spaces import Array

# Calls on a few rows, to catch a function that tosses one fresh coin for a whole batch.
REPEAT_CALLS = 12
REPEAT_ROWS = 8
FIRST_ROWS = 64
PROBE_VALUES = 1 << 21
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def _as_jax(*batches: Any) -> tuple[Any, ...]:
    """For a function that uses what only JAX's arrays have, such as `.at`."""
    return tuple(map(jnp.asarray, batches))


def _as_simulated(obs: Any, *action: Any) -> tuple[Any, ...]:
    """For a function written for a simulator, whose observations and continuous actions are flat vectors."""
    vectors = (one.reshape(len(one), -1) if one.dtype.kind == "f" else one for one in action)
    return obs.reshape(len(obs), -1), *vectors


# A function gets its batches in the first of these shapes that it can take, in NumPy or else in JAX.
_SHAPES: tuple[Callable[..., tuple[Any, ...]], ...] = (lambda *batches: batches, _as_simulated)


class UserFunction:
    """`function` maps batches to one row of numbers for each row given. `probe` holds typical batches.

    `shown` turns the batches into what the function expects, and on the host `coded` reads its answer.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        probe: tuple[np.ndarray, ...],
        shown: Callable[..., tuple[Any, ...]] = lambda *batches: batches,
        coded: Callable[[Any], Any] = lambda answer: answer,
    ) -> None:
        if not callable(function):
            raise InputError(f"{name}: expected a function, but got {described(function)}")
        self.name, self.function = name, function
        self.takes_key = _takes_key(function)
        self._coded, failures = coded, []
        for shape in _SHAPES:
            for library in (_SHAPES[0], _as_jax):
                self._shown = lambda *batches, shape=shape, library=library: library(*shape(*shown(*batches)))
                try:
                    self.probe, self.answers = self._tried(probe)
                    return
                except InputError as failure:
                    failures.append(failure)
                # JAX would clamp the index rather than raise.
                if isinstance(failures[-1].__cause__, IndexError):
                    break
        raise failures[0]

    def _tried(self, probe: tuple[np.ndarray, ...]) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """A wide answer, such as probabilities of very many ids, is probed on fewer rows."""
        width = self._on_host(jax.random.key(0), *(batch[:FIRST_ROWS] for batch in probe))[0].size
        probe = tuple(batch[: max(FIRST_ROWS, PROBE_VALUES // max(width, 1))] for batch in probe)
        return probe, self._on_host(jax.random.key(0), *probe)

    def __call__(self, key: jax.Array | None, *batches: Array) -> Array:
        if not any(isinstance(batch, jax.core.Tracer) for batch in batches):
            return self._on_host(key, *batches)
        if self.traceable:
            return jnp.asarray(self._traced(key, *batches))

        def call(key_data: Array, *batches: np.ndarray) -> np.ndarray:
            return self._on_host(
                jax.random.wrap_key_data(key_data) if self.takes_key else None, *batches
            ).astype(np.float32)

        # The key makes each call distinct, so that XLA never merges two draws into one.
        key_data = jax.random.key_data(jax.random.key(0) if key is None else key)
        like = jax.ShapeDtypeStruct((len(batches[0]), *self.answers.shape[1:]), np.float32)
        return jax.pure_callback(call, like, key_data, *batches, vmap_method="sequential")

    @functools.cached_property
    def draws_its_own_noise(self) -> bool:
        """Whether it uses a random generator, or answers differently when asked again or in another order."""
        key, generators = jax.random.key(0), [one for one in gc.get_objects() if type(one) in GENERATORS]
        before = _states(generators)
        backwards = self._on_host(key, *(batch[::-1] for batch in self.probe))[::-1]
        if _states(generators) != before or not (self.takes_key or _alike(backwards, self.answers)):
            return True
        few = [batch[:REPEAT_ROWS] for batch in self.probe]
        first, *others = (self._on_host(key, *few) for _ in range(REPEAT_CALLS))
        return not all(_alike(first, other) for other in others)

    @property
    def traceable(self) -> bool:
        """Tracing would freeze a function's own noise into a constant."""
        return not self.draws_its_own_noise and self._traces

    @functools.cached_property
    def _traces(self) -> bool:
        try:
            return isinstance(
                jax.eval_shape(self._traced, jax.random.key(0), *self.probe), jax.ShapeDtypeStruct
            )
        except Exception:  # each library refuses a tracer in its own way
            return False

    def _traced(self, key: jax.Array | None, *batches: Array) -> Any:
        return self._call(key, *self._shown(*batches))

    def _call(self, key: jax.Array | None, *batches: Any) -> Any:
        return self.function(*batches, key=key) if self.takes_key else self.function(*batches)

    def _on_host(self, key: jax.Array | None, *batches: Array) -> np.ndarray:
        """The function gets copies, which it may change."""
        try:
            returned = self._call(key, *self._shown(*map(np.array, batches)))
            if hasattr(returned, "detach"):  # a PyTorch tensor
                returned = returned.detach().cpu()
            answer = np.asarray(self._coded(returned))
        except Exception as error:
            raise InputError(
                f"{self.name} failed on the batch {described(batches)}: {first_line(error)}"
            ) from error
        if answer.dtype.name == "bfloat16":
            answer = answer.astype(np.float32)
        if answer.dtype.kind not in "biuf" or answer.shape[:1] != batches[0].shape[:1]:
            raise InputError(
                f"{self.name}: expected an array of numbers, but got {described(returned)}; "
                f"it must return a row of numbers for each row of the batch {described(batches)}"
            )
        if not (finite := np.isfinite(answer).reshape(len(answer), -1).all(1)).all():
            raise InputError(
                f"{self.name} returned NaN or infinity at the observation {batches[0][finite.argmin()]}"
            )
        return answer.astype(np.int32) if answer.dtype == bool else answer


def described(value: Any) -> str:
    """The types and shapes in a value, for a message."""

    def name(leaf: Any) -> str:
        return f"{leaf.dtype}{list(leaf.shape)}" if hasattr(leaf, "dtype") else type(leaf).__name__

    if value is None or isinstance(value, list):
        return "None" if value is None else f"a list of {len(value)}"
    if isinstance(value, tuple) and len(value) == 1:
        return described(value[0])
    return str(jax.tree.map(name, value)).replace("'", "")


def _takes_key(function: Callable[..., Any]) -> bool:
    try:
        key = inspect.signature(function).parameters.get("key")
    except ValueError:  # some built-in functions have no signature
        return False
    return key is not None and key.kind != key.POSITIONAL_ONLY


def _states(generators: list[Any]) -> list[bytes]:
    states = [pickle.dumps(generator) for generator in generators]
    if torch := sys.modules.get("torch"):
        states.append(torch.get_rng_state().numpy().tobytes())
    return states


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    """A row's place in its batch may change how its products round."""
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    return bool((np.abs(first - second) <= 1e-5 * np.abs(first).max(0)).all())
