"""The collect stage for a user's log."""

import numpy as np

from offjax.data.log import Log
from offjax.data.transitions import Transitions
from offjax.features.feature_map import Features
from offjax.features.reducer import reduce_on_host
from offjax.linear.moments import stack
from offjax.policy import Choices
from offjax.store.packed import pack
from offjax.study.config import BLOCKS
from offjax.study.runtime.progress import Advance
from offjax.study.stages.blocks import SourceBlocks, resampled


def episode_blocks(log: Log) -> np.ndarray:
    """Episodes are dealt to the blocks in turn. A log of too few episodes is cut into stretches instead."""
    if log.episode[-1] + 1 >= BLOCKS:
        return log.episode % BLOCKS
    return np.arange(len(log.episode)) * BLOCKS // len(log.episode)


def reduce_rows(
    features: Features,
    rows: Transitions,
    choices: Choices,
    block: np.ndarray,
    sample_size: int,
    advance: Advance,
) -> SourceBlocks:
    blocks = []
    for index in range(BLOCKS):
        members = np.flatnonzero(block == index)
        blocks.append(reduce_on_host(features, rows, choices, members, np.ones(len(members))))
        advance(1 / BLOCKS)
    sample, rewards = resampled(rows, sample_size), np.array([rows.reward.min(), rows.reward.max()])
    return SourceBlocks(
        pack(stack(blocks)), np.asarray(0), rewards, sample, features(sample.obs, sample.action)
    )
