"""The sets from which actions come."""

import dataclasses

import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class Discrete:
    """Actions are the integers 0 to n - 1."""

    n: int

    def sample(self, key: jax.Array, rows: int) -> jax.Array:
        return jax.random.randint(key, (rows,), 0, self.n, jnp.int32)

    def encode(self, action: jax.Array) -> jax.Array:
        """A batch of actions as vectors."""
        return jax.nn.one_hot(action, self.n, dtype=jnp.float32)


@dataclasses.dataclass(frozen=True)
class Box:
    """Actions are vectors of `n` numbers between `low` and `high`, each a number or a tuple of `n`."""

    n: int
    low: float | tuple[float, ...] = -1.0
    high: float | tuple[float, ...] = 1.0

    def sample(self, key: jax.Array, rows: int) -> jax.Array:
        return self.stretch(jax.random.uniform(key, (rows, self.n), jnp.float32, -1, 1))

    def encode(self, action: jax.Array) -> jax.Array:
        return action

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


Actions = Discrete | Box
