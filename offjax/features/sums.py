"""Three ways to sum a batch of jobs' chunks into their moments, each the fastest on its hardware."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from offjax.features.reducer import RegressionRows
from offjax.linear import float32_sums
from offjax.linear.moments import Moments, moments
from offjax.spaces import Array

# Jobs whose features are in memory at once on an accelerator.
JOBS_IN_FLIGHT = 16

# One job's parameters and chunk to its rows under each feature map.
Featurize = Callable[[Any, Any], Mapping[str, RegressionRows]]


class Layout(NamedTuple):
    """A row of `size` features is zero outside one of so many equal `blocks`."""

    size: int
    blocks: int = 1


class Summation(Protocol):
    """The totals are its own business. Chunks have a leading axis of at least as many jobs as `params`."""

    def begin(self, params: Sequence[Any], jobs: int) -> Any: ...

    def add(self, totals: Any, chunk: Any) -> Any: ...

    def result(self, totals: Any) -> list[dict[str, Moments]]:
        """For each job, as NumPy float64."""


class Accumulator(NamedTuple):
    zero: Callable[[int], Any]
    add: Callable[..., Any]
    to_moments: Callable[[Any], Moments]


def _zero_float64(size: int) -> Moments:
    with jax.enable_x64(True):
        return Moments(*(jnp.zeros((size,) * rank, jnp.float64) for rank in (2, 2, 2, 1, 0)))


FLOAT64 = Accumulator(_zero_float64, lambda total, *rows: total + moments(*rows), lambda total: total)
FLOAT32 = Accumulator(float32_sums.zero_sums, float32_sums.add_rows, float32_sums.to_moments)


class _OnDevice(NamedTuple):
    sums: dict[str, Any]
    params: Any
    jobs: int


class DeviceSummation:
    """Features and sums in one program, with nothing sent to the host until the end."""

    def __init__(self, featurize: Featurize, layouts: Mapping[str, Layout], accumulator: Accumulator) -> None:
        def add_job(job: tuple[Any, Any, Any]) -> Any:
            sums, params, chunk = job
            return {
                name: accumulator.add(sums[name], *rows) for name, rows in featurize(params, chunk).items()
            }

        def sum_chunk(sums: Any, params: Any, chunk: Any) -> Any:
            # Equal slices written in place, or each would need a program and a second copy of the sums.
            jobs = len(jax.tree.leaves(sums)[0])
            width = max(width for width in range(1, JOBS_IN_FLIGHT + 1) if jobs % width == 0)

            def add_slice(index: jax.Array, sums: Any) -> Any:
                cut = functools.partial(
                    jax.lax.dynamic_slice_in_dim, start_index=index * width, slice_size=width
                )
                paste = functools.partial(
                    jax.lax.dynamic_update_slice_in_dim, start_index=index * width, axis=0
                )
                return jax.tree.map(paste, sums, jax.vmap(add_job)(jax.tree.map(cut, (sums, params, chunk))))

            return jax.lax.fori_loop(0, jobs // width, add_slice, sums)

        def zeros(jobs: int) -> Any:
            return jax.vmap(
                lambda: {name: accumulator.zero(one.size) for name, one in layouts.items()}, axis_size=jobs
            )()

        self._accumulator, self.program = accumulator, jax.jit(sum_chunk, donate_argnums=0)
        self._zeros = jax.jit(zeros, static_argnums=0)

    def begin(self, params: Sequence[Any], jobs: int) -> _OnDevice:
        padded = [*params, *[params[-1]] * (jobs - len(params))]
        with jax.enable_x64(True):
            sums = self._zeros(jobs)
        return _OnDevice(
            sums, jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *padded)), len(params)
        )

    def add(self, totals: _OnDevice, chunk: Any) -> _OnDevice:
        return totals._replace(sums=self.program(totals.sums, totals.params, chunk))

    def result(self, totals: _OnDevice) -> list[dict[str, Moments]]:
        sums = jax.device_get(totals.sums)
        each = (
            {name: jax.tree.map(lambda leaf, j=j: leaf[j], sums[name]) for name in sums}
            for j in range(totals.jobs)
        )
        return [{name: self._accumulator.to_moments(total) for name, total in job.items()} for job in each]


class _OnHost(NamedTuple):
    grams: list[
        dict[str, np.ndarray]
    ]  # (block, next block, k, k), over the columns [phi, next_phi, reward, 1]
    params: list[Any]


class BlasSummation:
    """For a CPU. BLAS skips the repeated half of a Gram matrix, which XLA cannot, and blocks of zeros.

    Weights must be 0 or 1.
    """

    def __init__(self, featurize: Featurize, layouts: Mapping[str, Layout], jit: Callable[..., Any]) -> None:
        def columns(params: Any, chunk: Any) -> Any:
            return {
                name: _compact(rows, layouts[name].blocks) for name, rows in featurize(params, chunk).items()
            }

        self._layouts, self._columns = layouts, jit(columns)

    def begin(self, params: Sequence[Any], jobs: int) -> _OnHost:
        def zeros(layout: Layout) -> np.ndarray:
            width = 2 * layout.size // layout.blocks + 2
            return np.zeros((layout.blocks, layout.blocks, width, width))

        grams = [{name: zeros(layout) for name, layout in self._layouts.items()} for _ in params]
        return _OnHost(grams, jax.device_put(list(params)))

    def add(self, totals: _OnHost, chunk: Any) -> _OnHost:
        chunk = jax.tree.map(np.asarray, chunk)
        for job, (grams, params) in enumerate(zip(*totals, strict=True)):
            found = self._columns(params, jax.tree.map(lambda column, job=job: column[job], chunk))
            for name, (columns, group) in jax.device_get(found).items():
                for index, gram in enumerate(grams[name].reshape(-1, *grams[name].shape[2:])):
                    if (members := group == index).any():
                        rows = columns[members].astype(float)
                        with np.errstate(invalid="ignore"):
                            gram += rows.T @ rows
        return totals

    def result(self, totals: _OnHost) -> list[dict[str, Moments]]:
        return [{name: _spread_out(gram) for name, gram in grams.items()} for grams in totals.grams]


def summation(
    featurize: Featurize,
    layouts: Mapping[str, Layout],
    accelerated: bool,
    float32: bool,
    jit: Callable[..., Any],
) -> Summation:
    if accelerated or float32:
        return DeviceSummation(featurize, layouts, FLOAT32 if float32 else FLOAT64)
    return BlasSummation(featurize, layouts, jit)


def _compact(rows: RegressionRows, blocks: int) -> tuple[jax.Array, jax.Array]:
    """Each row's two live blocks side by side, and the number of that pair, or -1 if it does not count."""

    def live(phi: jax.Array) -> tuple[jax.Array, jax.Array]:
        parts = phi.reshape(len(phi), blocks, -1)
        return parts.sum(1), (parts != 0).any(2).argmax(1)

    (phi, block), (next_phi, next_block) = live(rows.phi), live(rows.next_phi)
    next_phi = jnp.where(rows.terminated[:, None], 0, next_phi)
    columns = jnp.column_stack([phi, next_phi, rows.reward, jnp.ones_like(rows.reward)])
    return columns, jnp.where(rows.weight > 0, block * blocks + next_block, -1)


def _spread_out(grams: Array) -> Moments:
    blocks, width = len(grams), grams.shape[-1] // 2 - 1
    now, then, diagonal = np.s_[:width], np.s_[width:-2], np.eye(blocks)[:, :, None, None]
    tiles = (
        diagonal * grams[:, :, now, now].sum(1),
        grams[:, :, now, then],
        diagonal * grams[:, :, then, then].sum(0),
    )
    cov, cross, next_cov = [tile.swapaxes(1, 2).reshape(blocks * width, -1) for tile in tiles]
    return Moments(cov, cross, next_cov, grams[:, :, now, -2].sum(1).ravel(), grams[:, :, -1, -1].sum())
