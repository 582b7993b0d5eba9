"""Moments without float64 hardware, by exact products of slices (Ozaki et al., 2012).

Float32 keeps seven digits of a sum, and trained features need twelve. But products of small integers add
up with no error at all. So each column is cut into four slices of integers, and the slices' products
are gathered in a pair of floats. The result is the moments of features that were rounded at about 2^-32
of their peak among neighbouring rows. Rounding features is harmless, where rounding their sums is not.
"""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear.moments import Moments, checked_rows, clean_rows

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float32, Shaped

# A slice's integers are at most 2^7, so a tile's sum of products is at most 2^24: exact in float32.
TILE_ROWS = 1024
SLICES = 4
SLICE_BITS = 8
CHUNK_ROWS = 16 * TILE_ROWS


class SplitSums(NamedTuple):
    """Running sums over the k = 2 d + 2 columns z = sqrt(weight) [phi, next_phi, reward, 1].

    With H = high + low, the sum of z z' is H + H'. Each column counts in a unit of its own, a power of
    two that follows its peak, so that no square leaves the range of float32.
    """

    high: Float32[Array, "*batch k k"]
    low: Float32[Array, "*batch k k"]
    peak: Float32[Array, "*batch k"]


def float32_moments(
    phi: Shaped[ArrayLike, "n d"],
    next_phi: Shaped[ArrayLike, "n d"],
    reward: Shaped[ArrayLike, " n"],
    terminated: Shaped[ArrayLike, " n"] | None = None,
    weight: Shaped[ArrayLike, " n"] | None = None,
) -> Moments:
    """`offjax.moments` with no float64 arithmetic on the device. It cannot run inside `jit`.

    >>> float32_moments([[4097.0]], [[1.0]], [1.0]).cov.item()  # too many digits for a float32
    16785409.0
    """
    columns = checked_rows(phi, next_phi, reward, terminated, weight)
    rows, size = columns[0].shape
    sums = zero_sums(size)
    for start in range(0, rows, CHUNK_ROWS):
        chunk = (None if column is None else column[start : start + CHUNK_ROWS] for column in columns)
        sums = _add_chunk(sums, *chunk)
    with jax.enable_x64(True):
        return jax.tree.map(jnp.asarray, to_moments(sums))


whitened_moments = float32_moments


def zero_sums(size: int) -> SplitSums:
    """The sums of no rows of `size` features."""
    k = 2 * size + 2
    return SplitSums(*(jnp.zeros(shape, jnp.float32) for shape in ((k, k), (k, k), (k,))))


def add_rows(
    sums: SplitSums,
    phi: Shaped[Array, "n d"],
    next_phi: Shaped[Array, "n d"],
    reward: Shaped[Array, " n"],
    terminated: Shaped[Array, " n"] | None = None,
    weight: Shaped[Array, " n"] | None = None,
) -> SplitSums:
    """The sums with these rows added, read as `offjax.moments` reads them. It is pure and can be traced."""
    x, y, r, w = clean_rows(phi, next_phi, reward, terminated, weight, dtype=jnp.float32)
    if not len(x):
        return sums
    z = jnp.column_stack([x, y, r, jnp.ones_like(r)])
    if w is not None:
        z = jnp.sqrt(w)[:, None] * z
    tiles = -(-len(z) // TILE_ROWS)
    z = jnp.pad(z, ((0, -len(z) % tiles), (0, 0))).reshape(tiles, -1, z.shape[1])
    return jax.lax.scan(lambda sums, tile: (_add_tile(sums, tile), None), sums, z)[0]


_add_chunk = jax.jit(add_rows)


def to_moments(sums: SplitSums) -> Moments:
    """The moments as NumPy float64, with any leading axes that the sums have."""
    high, low, peak = jax.device_get(sums)
    unit, d = np.ldexp(1.0, _unit_exponent(peak)), peak.shape[-1] // 2 - 1
    with np.errstate(invalid="ignore"):
        half = (high.astype(np.float64) + low) * unit[..., :, None] * unit[..., None, :]
        gram = half + half.swapaxes(-1, -2)
    x, y = slice(d), slice(d, 2 * d)
    parts = gram[..., x, x], gram[..., x, y], gram[..., y, y], gram[..., x, -2], gram[..., -1, -1]
    return Moments(*(part.copy() for part in parts))


def _add_tile(sums: SplitSums, tile: Float32[Array, "n k"]) -> SplitSums:
    tile_peak = jnp.abs(tile).max(0)
    peak = jnp.maximum(sums.peak, tile_peak)

    def in_new_units(matrix: Array, old_peak: Array) -> Array:
        factor = _power_of_two(_unit_exponent(old_peak) - _unit_exponent(peak))
        return factor[:, None] * matrix * factor[None, :]

    high, low = _half_gram(_slices(tile * _power_of_two(-_unit_exponent(tile_peak))[None]))
    high, error = _two_sum(in_new_units(sums.high, sums.peak), in_new_units(high, tile_peak))
    low = in_new_units(sums.low, sums.peak) + (in_new_units(low, tile_peak) + error)
    return SplitSums(*_two_sum(high, low), peak)


def _slices(rest: Float32[Array, "n k"]) -> list[Array]:
    """The digits of numbers below 2^7. Bfloat16 holds them exactly, and is what accelerators are fast at."""
    slices = []
    for _ in range(SLICES):
        digit = jnp.round(rest)
        slices.append(digit.astype(jnp.bfloat16))
        rest = (rest - digit) * np.float32(2**SLICE_BITS)
    # Every product must see the same digits, so XLA may not work them out again in each.
    return jax.lax.optimization_barrier(slices)


def _half_gram(slices: list[Array]) -> tuple[Array, Array]:
    """H as a pair of floats, where H + H' is the sum of z z' over the rows that the slices spell."""
    terms = [
        jnp.matmul(slices[i].T, slices[j], preferred_element_type=jnp.float32)
        * np.float32(0.5 ** (SLICE_BITS * (i + j) + (i == j)))
        for i, j in combinations_with_replacement(range(SLICES), 2)
    ]
    high, low = _two_sum(terms.pop(), terms.pop())
    for term in reversed(terms):
        high, error = _two_sum(high, term)
        low += error
    return high, low


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what rounding took from it (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _unit_exponent(peak: Float32[Array, "..."]) -> Array:
    """The least e for which peak / 2^e is below 2^7, read from the bits since `log2` is not exact."""
    return ((peak.view(np.int32) >> 23) & 255).clip(np.int32(7), np.int32(254)) - 127 - 6


def _power_of_two(exponent: Array) -> Array:
    """Exactly, and 0 where float32 has nothing so small."""
    return (jnp.maximum(exponent + 127, 0) << 23).view(jnp.float32)
