"""Blocks of moments in about half their bytes, with every bit kept."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from offjax.linear.moments import Moments


class PackedMoments(NamedTuple):
    matrices: np.ndarray  # bytes: the upper triangles of `cov` and `next_cov`, and all of `cross`
    reward: np.ndarray
    weight: np.ndarray


def pack(blocks: Moments) -> PackedMoments:
    m: Any = jax.tree.map(np.asarray, blocks)
    rows, columns = np.triu_indices(m.reward.shape[-1])
    numbers = np.hstack(
        [m.cov[:, rows, columns], m.next_cov[:, rows, columns], m.cross.reshape(len(m.count), -1)]
    )
    # An entry's leading bytes are alike in all blocks, and compress once they lie side by side.
    planes = np.ascontiguousarray(numbers.T).view(np.uint8).reshape(-1, 8).T.tobytes()
    return PackedMoments(np.frombuffer(pa.compress(planes, "zstd"), np.uint8), m.reward, m.count)


def unpack(packed: PackedMoments) -> Moments:
    """As NumPy float64."""
    blocks, size = packed.reward.shape
    rows, columns = np.triu_indices(size)
    planes = pa.decompress(packed.matrices, 8 * blocks * (2 * len(rows) + size**2), "zstd")
    numbers = (
        np.column_stack(list(np.frombuffer(planes, np.uint8).reshape(8, -1)))
        .view(float)
        .reshape(-1, blocks)
        .T
    )
    place = np.empty((size, size), int)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    cov, next_cov, cross = np.split(np.ascontiguousarray(numbers), [len(rows), 2 * len(rows)], 1)
    parts: Any = (
        cov.take(place, 1),
        cross.reshape(blocks, size, size),
        next_cov.take(place, 1),
        packed.reward,
        packed.weight,
    )
    return Moments(*parts)
