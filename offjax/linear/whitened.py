"""Moments without float64 hardware: float32 sums of whitened features, mapped back on the host.

Float32 keeps seven digits of each sum, and trained features need twelve. In a basis where the rows'
covariance is near the identity, seven digits of each sum are seven digits in every direction.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear.moments import Moments, clean_rows, products
from offjax.linear.system import RANK_TOLERANCE

# Float32 totals go to the host, and the basis is renewed, after this many chunks.
CHUNKS_PER_FLUSH = 64
# Whitened rows have a mean square of about 1. Far above that, the basis has missed a direction.
SURPRISE = 30.0
MAX_REFITS = 4


class Basis(NamedTuple):
    current: Any
    following: Any


def add_whitened(total: Moments, basis: Basis, *columns: Any) -> tuple[Moments, jax.Array]:
    """The device's part: the new total, and the rows' largest mean square in a whitened coordinate."""
    x, y, r, weight = clean_rows(*columns, dtype=jnp.float32)
    x, y = (jnp.matmul(z, matrix, precision="highest") for z, matrix in zip((x, y), basis, strict=True))
    part = products(x, y, r, weight)
    surprise = jnp.maximum(jnp.diag(part.cov), jnp.diag(part.next_cov)).max() / part.count
    return jax.tree.map(jnp.add, total, part), surprise


class WhitenedSums:
    """The host's part, for a batch of sums. `add` is `add_whitened` mapped over that batch.

    The basis comes from all rows so far, this chunk's too. A chunk that surprises it is summed again in a
    better one, so first rows that are unlike the rest cost time and not accuracy.
    """

    def __init__(self, add: Callable[..., tuple[Moments, jax.Array]], batch: int, size: int) -> None:
        self._add = add
        self._settled = zero_moments(batch, size, np.float64)
        self._pending = self._zero = zero_moments(batch, size, np.float32)
        self._basis = Basis(*[np.broadcast_to(np.eye(size, dtype=np.float32), (batch, size, size))] * 2)
        self._chunks = 0

    def add(self, *rows: Any) -> None:
        stale = self._chunks % CHUNKS_PER_FLUSH == 0
        total, surprise = self._add(self._pending, self._basis, *rows)
        for _ in range(MAX_REFITS):
            if not (stale or (np.asarray(surprise) > SURPRISE).any()):
                break
            pilot, self._settled = self._with(total), self._with(self._pending)
            self._basis = Basis(*(_whitener(cov, pilot.count) for cov in (pilot.cov, pilot.next_cov)))
            self._pending, stale = self._zero, False
            total, surprise = self._add(self._pending, self._basis, *rows)
        self._pending, self._chunks = total, self._chunks + 1

    def result(self) -> Moments:
        """As NumPy float64."""
        return self._with(self._pending)

    def _with(self, whitened: Moments) -> Moments:
        if whitened is self._zero:
            return self._settled
        part = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), whitened)
        # The exact inverse of the rounded basis that the device used.
        x, y = (np.linalg.inv(np.asarray(matrix, np.float64)) for matrix in self._basis)
        sums = x.mT @ part.cov @ x, x.mT @ part.cross @ y, y.mT @ part.next_cov @ y, np.vecmat(part.reward, x)
        return jax.tree.map(np.add, self._settled, Moments(*sums, part.count))


def zero_moments(batch: int, size: int, dtype: Any) -> Moments:
    zeros: Any = [np.zeros((batch, *[size] * rank), dtype) for rank in (2, 2, 2, 1, 0)]
    return Moments(*zeros)


def _whitener(cov: Any, count: Any) -> np.ndarray:
    mean = np.nan_to_num(cov, posinf=0, neginf=0) / np.where(count > 0, count, 1)[:, None, None]
    spectrum, vectors = np.linalg.eigh(mean)
    floor = RANK_TOLERANCE * np.where(spectrum[:, -1:] > 0, spectrum[:, -1:], 1)
    return (vectors / np.sqrt(np.maximum(spectrum, floor))[:, None, :]).astype(np.float32)
