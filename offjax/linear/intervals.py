"""Confidence intervals by the delete-one-block jackknife. They cover sampling noise only."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from offjax.linear.moments import Moments, mix

if TYPE_CHECKING:
    from jaxtyping import Array, Float


class Interval(NamedTuple):
    """An estimate and its sampling noise. Bias from the features or the ridge is not covered."""

    value: Array
    low: Array
    high: Array
    standard_error: Array

    def __str__(self) -> str:
        return f"{self.value} (from {self.low} to {self.high}; sampling noise only)"


def jackknife(estimate: Callable[[Moments], Array], blocks: Moments, level: float = 0.95) -> Interval:
    """An interval for any estimate, from moments stacked by independent blocks, in one batched call.

    A block holds whole episodes. Ten to twenty blocks of similar size work well.

    >>> from offjax import lstd, moments, stack
    >>> blocks = stack([moments([[1.0]], [[0.0]], [reward]) for reward in (1.0, 2.0, 3.0)])
    >>> interval = jackknife(lambda m: lstd(m, ridge=0).theta[0], blocks)
    >>> round(interval.value.item(), 3), round(interval.standard_error.item(), 3)
    (2.0, 0.577)
    """
    if blocks.count.ndim != 1 or len(blocks.count) < 2:
        raise ValueError(f"need moments stacked as two or more blocks, but got {blocks.count.shape}")
    values = jax.vmap(estimate)(mix(blocks, leave_one_out(len(blocks.count))))
    return interval_from(values[0], values[1:], level)


def leave_one_out(blocks: int) -> np.ndarray:
    """Weights over blocks: all of them, then all but each in turn."""
    return 1 - np.eye(blocks + 1, blocks, -1)


def interval_from(value: Array, replicates: Float[Array, "blocks ..."], level: float = 0.95) -> Interval:
    """The Student t interval around `value`, given the estimates that each omit one block."""
    from scipy.special import stdtrit

    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, but is {level}")
    freedom = len(replicates) - 1
    error = freedom**0.5 * replicates.std(0)
    half_width = float(stdtrit(freedom, (1 + level) / 2)) * error
    return Interval(value, value - half_width, value + half_width, error)
