"""The two ways of summing chunks of rows into a batch of moments."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from offjax.linear.moments import Moments, moments
from offjax.linear.whitened import Basis, WhitenedSums, add_whitened, zero_moments
from offjax.study.bench import Bench
from offjax.study.runtime.devices import Devices


class Sums(Protocol):
    def add(self, *rows: Any) -> None: ...

    def result(self) -> Moments:
        """As NumPy float64."""


class Float64Sums:
    def __init__(self, add: Callable[..., Moments], devices: Devices, batch: int, size: int) -> None:
        with jax.enable_x64(True):
            self._add, self._total = add, devices.put(zero_moments(batch, size, np.float64))

    def add(self, *rows: Any) -> None:
        self._total = self._add(jax.block_until_ready(self._total), *rows)

    def result(self) -> Moments:
        return jax.device_get(self._total)


def new_sums(bench: Bench, name: str, columns: Callable[..., tuple[Any, ...]], batch: int, size: int) -> Sums:
    """`columns` turns one job's chunk into the arguments of `moments`, inside the program that sums them."""

    def sum_float64(total: Moments, *rows: Any) -> Moments:
        return total + moments(*columns(*rows))

    def sum_whitened(total: Moments, basis: Basis, *rows: Any) -> Any:
        return add_whitened(total, basis, *columns(*rows))

    devices = bench.devices
    if bench.whitened:
        add = bench.program(("sum", name), lambda: devices.spread(sum_whitened, in_turn=True))
        return WhitenedSums(add, batch, size)
    add = bench.program(("sum", name), lambda: devices.spread(sum_float64, in_turn=True, donate=True))
    return Float64Sums(add, devices, batch, size)


def sums_bytes(size: int) -> int:
    """For one job: three float64 matrices, with room for a second copy."""
    return 2 * 3 * 8 * size**2
