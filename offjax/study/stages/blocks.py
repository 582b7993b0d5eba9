"""What collecting leaves of a source: blocks of moments, and a few of its rows."""

from typing import NamedTuple

import numpy as np

from offjax.data.transitions import Transitions
from offjax.store.cache import Stage
from offjax.store.packed import PackedMoments
from offjax.study.config import BLOCKS
from offjax.study.plan import key_for


class SourceBlocks(NamedTuple):
    blocks: PackedMoments
    dropped: np.ndarray  # how many rows were not finite
    reward_range: np.ndarray  # the least and the greatest
    sample: Transitions
    sample_features: np.ndarray


COLLECT = Stage("moments", 1, SourceBlocks, compress=False)


def resampled(rows: Transitions, count: int) -> Transitions:
    """Exactly so many of the finite rows, repeating them if there are too few."""
    finite = np.random.default_rng(key_for("sample")).permutation(np.flatnonzero(~rows.nonfinite))
    return rows.at(np.resize(finite, count))


def blocks_bytes(size: int, sample: int) -> int:
    return 2 * 8 * BLOCKS * size * (size + 1) + 4 * sample * size
