"""The sets from which actions come, and how one is inferred from a log."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from offjax.errors import InputError

MAX_LEVELS = 4096
# Numbers that are not whole count as levels if each is logged so many times on average.
MIN_REPEATS = 5

Array = Any  # of NumPy on the host, or of JAX in a trace


def namespace(array: Array) -> Any:
    """NumPy for a log's rows, which keep their own precision, and JAX for a simulator's."""
    return jnp if isinstance(array, jax.Array) else np


@dataclasses.dataclass(frozen=True)
class Discrete:
    """Actions are the integers 0 to n - 1."""

    n: int

    @property
    def levels(self) -> np.ndarray:
        return np.arange(self.n, dtype=np.int32)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def sample(self, key: jax.Array, rows: int) -> jax.Array:
        return jax.random.randint(key, (rows,), 0, self.n, jnp.int32)

    def encode(self, action: Array) -> Array:
        """A batch of actions as vectors."""
        return (action.reshape(-1, 1) == self.levels[None]).astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Listed:
    """Actions are the rows of `levels`: a log's own ids, doses or vectors."""

    levels: np.ndarray

    @property
    def n(self) -> int:
        return len(self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.levels.shape[1:]

    def sample(self, key: jax.Array, rows: int) -> np.ndarray:
        return self.levels[np.asarray(jax.random.randint(key, (rows,), 0, self.n))]

    def encode(self, action: Array) -> Array:
        """One-hot, with a last place for any action that is not listed."""
        matches = (action.reshape(len(action), 1, -1) == self.levels.reshape(1, self.n, -1)).all(-1)
        return namespace(action).concatenate([matches, ~matches.any(1, keepdims=True)], 1).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Box:
    """Actions are vectors of `n` numbers between `low` and `high`, each a number or a tuple of `n`.

    `scalar` is for a log whose action is one plain column, so that a batch has shape (rows,).
    """

    n: int
    low: float | tuple[float, ...] = -1.0
    high: float | tuple[float, ...] = 1.0
    scalar: bool = False

    @property
    def levels(self) -> None:
        return None

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.scalar else (self.n,)

    def sample(self, key: jax.Array, rows: int) -> jax.Array:
        unit = jax.random.uniform(key, (rows, self.n), jnp.float32, -1, 1)
        return self.stretch(unit).reshape(rows, *self.shape)

    def encode(self, action: Array) -> Array:
        return action.reshape(len(action), self.n)

    def stretch(self, unit: jax.Array) -> jax.Array:
        """Map [-1, 1] onto the box."""
        low, high = self._bounds()
        return (high + low) / 2 + (high - low) / 2 * unit

    def nudge(self, action: jax.Array, step: jax.Array) -> jax.Array:
        """Move by `step` half-widths, staying inside the box."""
        low, high = self._bounds()
        return jnp.clip(action + (high - low) / 2 * step, low, high)

    def _bounds(self) -> tuple[jax.Array, jax.Array]:
        return jnp.asarray(self.low, jnp.float32), jnp.asarray(self.high, jnp.float32)


Actions = Discrete | Listed | Box


def infer_actions(logged: np.ndarray, rows: int, answers: np.ndarray | None = None) -> Actions:
    """The space of a log of so many `rows`, from its distinct actions and some of the target's answers."""
    flat = logged.reshape(len(logged), -1)
    if answers is not None and flat.shape[1] == 1 and answers[0].size > 1:
        return Listed(_owners_of_probabilities(np.unique(logged, axis=0), answers[0].size))
    few, repeated = len(logged) <= MAX_LEVELS, len(logged) * MIN_REPEATS <= rows
    # Ids are ids however many there are: to take them for a number line would give a wrong value.
    ids = flat.shape[1] == 1 and logged.dtype.kind != "f"
    countable = ids or few + repeated + _whole(logged) >= 2
    if countable and (answers is None or _picks_levels(answers.reshape(len(answers), -1), flat)):
        return Listed(np.unique(logged, axis=0))
    low, high = (tuple(bound.astype(float).tolist()) for bound in (flat.min(0), flat.max(0)))
    return Box(flat.shape[1], low, high, scalar=logged.ndim == 1)


def _picks_levels(answers: np.ndarray, logged: np.ndarray) -> bool:
    typed_as_ids = answers.dtype.kind != "f" or logged.dtype.kind != "f"
    if typed_as_ids and _whole(answers) and _whole(logged):
        return True
    return set(map(tuple, answers.tolist())) <= set(map(tuple, logged.tolist()))


def _owners_of_probabilities(logged: np.ndarray, count: int) -> np.ndarray:
    if _whole(logged) and logged.min() >= 0 and logged.max() < count:
        return np.arange(count).reshape(-1, *logged.shape[1:])
    if len(logged) == count:
        return logged
    raise InputError(
        f"the policy returned {count} numbers per observation, which were read as probabilities, but the "
        f"log has {len(logged)} different actions, from {logged.min():g} to {logged.max():g}"
    )


def _whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())
