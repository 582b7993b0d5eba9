"""A dataset's moments: the sums from which every linear estimator and diagnostic follows."""

from __future__ import annotations

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear import placement
from offjax.linear.archive import read_archive, write_archive
from offjax.linear.precision import as_numbers, in_float64

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Float64, Shaped

# Rows are widened to float64 a chunk at a time, so no second copy of the data is ever whole.
CPU_CHUNK_ROWS = 2048
ACCELERATOR_CHUNK_ROWS = 65536
SYMMETRIC_SPLIT = 192


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Moments:
    """Weighted sums over transitions with features x, next features y and reward r, in float64.

    They add and scale: `target + 0.5 * random` is the data of both, the second at half weight.
    """

    cov: Float64[Array, "*batch d d"]  # sum of w x x'
    cross: Float64[Array, "*batch d d"]  # sum of w x y'
    next_cov: Float64[Array, "*batch d d"]  # sum of w y y'
    reward: Float64[Array, "*batch d"]  # sum of w x r
    count: Float64[Array, "*batch"]  # sum of w

    # Makes `numpy_scalar * moments` defer to __rmul__.
    __array_ufunc__ = None

    def __add__(self, other: Moments | int) -> Moments:
        if not isinstance(other, Moments):
            return self if isinstance(other, int) and other == 0 else NotImplemented  # sum() starts at 0
        if self.reward.shape[-1] != other.reward.shape[-1]:
            raise ValueError(
                f"cannot add moments of {self.reward.shape[-1]} and {other.reward.shape[-1]} features"
            )
        return _add(checked_moments(self), checked_moments(other))

    def __mul__(self, factor: ArrayLike) -> Moments:
        if np.ndim(factor):
            raise ValueError("moments scale by one number; use offjax.mix for an array of weights")
        return _scale(checked_moments(self), factor)

    __radd__ = __add__
    __rmul__ = __mul__

    def __reduce__(self) -> tuple[Any, ...]:
        """For pickle and `copy`. A JAX array by itself comes back as float32 when x64 is off."""
        fields = vars(self)
        on_device = {name: np.asarray(leaf) for name, leaf in fields.items() if _is_on_device(leaf)}
        return _restore, (on_device, {name: fields[name] for name in fields if name not in on_device})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.npz` file. It replaces saved moments, and raises `FileExistsError` on any other file."""
        write_archive(path, {name: np.asarray(leaf) for name, leaf in vars(checked_moments(self)).items()})

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Moments:
        """Read what `save` wrote, exactly. It raises `ValueError` for any other file."""
        return _restore(read_archive(path), {})


def _is_on_device(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)


def _restore(for_device: dict[str, np.ndarray], others: dict[str, Any]) -> Moments:
    with jax.enable_x64(True):
        return Moments(**jax.device_put(for_device), **others)


def checked_moments(m: Moments) -> Moments:
    """Refuse moments that have been rounded, since a stable problem can then look unstable."""
    if not isinstance(m, Moments):
        raise TypeError(f"expected Moments, as made by offjax.moments, but got {type(m).__name__}")
    for name, leaf in vars(m).items():
        dtype = getattr(leaf, "dtype", np.dtype(float))
        if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8:
            raise TypeError(
                f"these moments were rounded: {name} is {dtype} and must be float64. With x64 off, JAX "
                "rounds NumPy arrays in device_put or jit, and the results of arithmetic. Take that step "
                "inside `with jax.enable_x64(True):`, or move moments by pickle or Moments.save"
            )
    return m


def moments(
    phi: Shaped[ArrayLike, "n d"],
    next_phi: Shaped[ArrayLike, "n d"],
    reward: Shaped[ArrayLike, " n"],
    terminated: Shaped[ArrayLike, " n"] | None = None,
    weight: Shaped[ArrayLike, " n"] | None = None,
) -> Moments:
    """Reduce transitions to their moments.

    `next_phi` holds the features of the next state with the *target* policy's action. It counts as zero
    where `terminated`; a time limit is not a termination. A row of weight 0 is ignored even if not finite.

    >>> m = moments([[1.0], [2.0]], [[2.0], [2.0]], reward=[1.0, 1.0], terminated=[False, True])
    >>> m.cov.item(), m.cross.item(), m.count.item()
    (5.0, 2.0, 2.0)
    """
    chunk = CPU_CHUNK_ROWS if placement.on_cpu() else ACCELERATOR_CHUNK_ROWS
    return _sum_rows(checked_rows(phi, next_phi, reward, terminated, weight), chunk=chunk)


def checked_rows(phi: Any, next_phi: Any, reward: Any, terminated: Any, weight: Any) -> tuple[Any, ...]:
    x, y, r = as_numbers(phi, "phi"), as_numbers(next_phi, "next_phi"), as_numbers(reward, "reward")
    ended = None if terminated is None else as_numbers(terminated, "terminated")
    w = None if weight is None else as_numbers(weight, "weight")
    if x.ndim != 2 or y.shape != x.shape:
        raise ValueError(f"phi and next_phi must share a shape (rows, d), but are {x.shape} and {y.shape}")
    for name, column in (("reward", r), ("terminated", ended), ("weight", w)):
        if column is not None and column.shape != x.shape[:1]:
            raise ValueError(f"{name} must have shape {x.shape[:1]}, one per row, but has {column.shape}")
    if isinstance(w, np.ndarray) and (w < 0).any():
        raise ValueError(f"weight must not be negative, but is {w.min()} in row {w.argmin()}")
    if (
        ended is not None
        and ended.dtype != bool
        and not any(isinstance(c, jax.core.Tracer) for c in (ended, w))
    ):
        wrong = ~np.isin(ended, (0, 1)) & (w is None or np.asarray(w) != 0)
        if wrong.any():
            row = wrong.argmax()
            raise ValueError(
                f"terminated must be 0 or 1, but is {np.asarray(ended)[row]} in row {row}; "
                "for a chance p of ending, scale next_phi by 1 - p"
            )
    return x, y, r, ended, w


def mix(stacked: Moments, weights: Float[ArrayLike, "*mixtures k"]) -> Moments:
    """The weighted sum over the leading axis. A part of weight 0 is ignored even if not finite."""
    shares = as_numbers(weights, "weights")
    if not checked_moments(stacked).count.ndim or shares.shape[-1:] != stacked.count.shape[:1]:
        raise ValueError(f"weights {shares.shape} do not match moments stacked as {stacked.count.shape}")
    return _mix(stacked, shares)


def stack(parts: list[Moments]) -> Moments:
    """Join moments along a new leading axis, for `mix`, `jackknife` or `vmap`."""
    return _stack([checked_moments(part) for part in parts])


@in_float64
def _stack(parts: list[Moments]) -> Moments:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *parts)


@in_float64
def _add(first: Moments, second: Moments) -> Moments:
    return jax.tree.map(jnp.add, first, second)


@in_float64
def _scale(m: Moments, factor: Array) -> Moments:
    return jax.tree.map(lambda leaf: leaf * jnp.asarray(factor, leaf.dtype), m)


@in_float64
def _mix(stacked: Moments, weights: Array) -> Moments:
    weights = weights.astype(jnp.float64)

    def combine(parts: Array) -> Array:
        finite = jnp.isfinite(parts)
        total = jnp.tensordot(weights, jnp.where(finite, parts, 0), 1)
        broken = ~finite.reshape(*stacked.count.shape, -1).all(-1)
        spoiled = jnp.tensordot(weights != 0, broken, 1)
        return jnp.where(jnp.expand_dims(spoiled, range(spoiled.ndim, total.ndim)), jnp.nan, total)

    return jax.tree.map(combine, stacked)


@in_float64(widen=False)
def _sum_rows(columns: tuple[Array | None, ...], *, chunk: int) -> Moments:
    whole = len(jax.tree.leaves(columns)[0]) // chunk

    def add_chunk(total: Moments, index: Array) -> tuple[Moments, None]:
        rows = jax.tree.map(lambda c: jax.lax.dynamic_slice_in_dim(c, index * chunk, chunk), columns)
        return _add(total, products(*clean_rows(*rows, dtype=jnp.float64))), None

    rest = jax.tree.map(lambda column: column[whole * chunk :], columns)
    total = products(*clean_rows(*rest, dtype=jnp.float64))
    return jax.lax.scan(add_chunk, total, jnp.arange(whole, dtype=jnp.int32))[0] if whole else total


def clean_rows(
    x: Array, y: Array, r: Array, terminated: Array | None, weight: Array | None, *, dtype: Any
) -> tuple[Array, Array, Array, Array | None]:
    """Zero what must not count, by selection rather than product since 0 * NaN is NaN."""
    x, y, r = (jnp.asarray(column, dtype) for column in (x, y, r))
    if terminated is not None:
        ended = terminated.astype(bool)[:, None]
        # Nothing can raise on a traced flag that is neither 0 nor 1, so it spoils the row.
        spoiled = ended.astype(terminated.dtype) != terminated[:, None]
        y = jnp.where(spoiled, np.array(np.nan, dtype), jnp.where(ended, 0, y))
    if weight is None:
        return x, y, r, None
    ignored = weight == 0
    x, y = (jnp.where(ignored[:, None] & ~jnp.isfinite(z), 0, z) for z in (x, y))
    return x, y, jnp.where(ignored & ~jnp.isfinite(r), 0, r), jnp.asarray(weight, dtype)


def products(x: Array, y: Array, r: Array, weight: Array | None) -> Moments:
    """The sums of cleaned rows, in the rows' own type."""
    wx, wy = (x.T, y.T) if weight is None else ((weight[:, None] * x).T, (weight[:, None] * y).T)
    if placement.on_cpu():  # its products are faster when the transpose is made first
        wx, wy = map(jax.lax.optimization_barrier, (wx, wy))
    count = jnp.asarray(len(x), x.dtype) if weight is None else weight.sum()
    with jax.default_matmul_precision("highest"):
        return Moments(_symmetric(wx, x), wx @ y, _symmetric(wy, y), wx @ r, count)


def _symmetric(left: Array, right: Array) -> Array:
    """A product known to be symmetric. XLA has no routine that skips the repeated half, so split it."""
    if len(left) < SYMMETRIC_SPLIT or not placement.on_cpu():
        return left @ right
    half = len(left) // 2
    corner = left[:half] @ right[:, half:]
    first, second = (_symmetric(left[part], right[:, part]) for part in (np.s_[:half], np.s_[half:]))
    return jnp.block([[first, corner], [corner.T, second]])
