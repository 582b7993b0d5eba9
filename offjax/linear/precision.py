"""Float64 inside a kernel, whatever the caller's setting, transforms and hardware.

`jax.enable_x64` alone is not enough: vmap and grad revisit a traced function after its context has
closed, and then round to float32 without an error. Each transform here re-enters the context.
"""

import contextlib
import functools
import reprlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from offjax.linear.tangents import Kernel, is_float, push_forward

_inside_kernel = ContextVar("inside_kernel", default=False)


@contextlib.contextmanager
def _tracing_kernel() -> Iterator[None]:
    token = _inside_kernel.set(True)
    try:
        yield
    finally:
        _inside_kernel.reset(token)


def in_float64(kernel: Kernel | None = None, *, widen: bool = True, narrow: bool = False) -> Kernel:
    """Jit `kernel` with its floats widened to float64, under any nesting of jit, vmap, scan and grad.

    Positional arguments are pytrees of arrays and keyword arguments are static. Without `widen` the
    kernel casts its own inputs. With `narrow`, floats come back in the caller's default type.
    """
    if kernel is None:
        return functools.partial(in_float64, widen=widen, narrow=narrow)

    def run(args: Any, static: dict[str, Any]) -> Any:
        return kernel(*(_cast(args, np.float64) if widen else args), **static)

    @functools.cache
    def build(result: np.dtype, has_tpu: bool, static: tuple[tuple[str, Any], ...]) -> Kernel:
        def widened(*args: Any) -> Any:
            with _tracing_kernel():
                return _cast(run(args, dict(static)), result)

        widened.__name__ = kernel.__name__
        # The inner jit lets each transform reuse one trace.
        return jax.jit(_differentiable(jax.jit(widened), has_tpu))

    @functools.wraps(kernel)
    def call(*args: Any, **static: Any) -> Any:
        if _inside_kernel.get():
            return run(args, static)
        result = jnp.result_type(float) if narrow else np.dtype(np.float64)
        has_tpu = jax.default_backend() == "tpu"
        with jax.enable_x64(True):
            return build(result, has_tpu, tuple(static.items()))(*args)

    return call


def as_array(value: Any) -> Any:
    """An array of the value's own precision; `jnp.asarray` would round float64 when x64 is off."""
    if value is None or isinstance(value, jax.Array):
        return value
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    return np.asarray(value)


def as_numbers(value: Any, name: str) -> Any:
    """`as_array`, refusing what does not hold real numbers."""
    array = as_array(value)
    if array is None or not any(
        jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)
    ):
        raise TypeError(f"{name} must be a real number or an array of them, but is {reprlib.repr(value)}")
    return array


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype) if is_float(leaf) else leaf, tree)


def _differentiable(kernel: Kernel, has_tpu: bool) -> Kernel:
    wrapped = jax.custom_jvp(_batchable(kernel, has_tpu))

    @jax.enable_x64(True)
    def differentiate(args: Any, tangents: Any) -> tuple[Any, Any]:
        outputs = wrapped(*args)
        return outputs, push_forward(
            kernel, lambda other: _differentiable(other, has_tpu), args, tangents, outputs
        )

    wrapped.defjvp(differentiate, symbolic_zeros=True)
    return wrapped


def _batchable(kernel: Kernel, has_tpu: bool) -> Kernel:
    wrapped = jax.custom_batching.custom_vmap(functools.partial(_off_tpu, kernel) if has_tpu else kernel)

    @wrapped.def_vmap
    def batch(size: int, batched: Any, *args: Any) -> Any:
        axes = tuple(jax.tree.map(lambda is_batched: 0 if is_batched else None, batched))
        out = _batchable(jax.vmap(kernel, axes, axis_size=size), has_tpu)(*args)
        return out, jax.tree.map(lambda _: True, out)

    def scoped(*args: Any) -> Any:
        with jax.enable_x64(True):
            return wrapped(*args)

    return scoped


def _off_tpu(kernel: Kernel, *args: Any) -> Any:
    """A TPU has no float64 solvers, so a program that is compiled for one hands the kernel to the host."""
    return jax.lax.platform_dependent(*args, tpu=functools.partial(_call_host, kernel), default=kernel)


def _call_host(kernel: Kernel, *args: Any) -> Any:
    """Callbacks run with x64 off, so each float64 crosses as a sum of three float32."""
    types = jax.eval_shape(lambda: args), jax.eval_shape(kernel, *args)

    @jax.jit
    def compute(parts: Any) -> Any:
        return _split(kernel(*_join(types[0], parts)))

    def on_host(parts: Any) -> Any:
        with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[-1]):
            return jax.device_get(compute(jax.tree.map(np.asarray, parts)))

    return _join(types[1], jax.pure_callback(on_host, jax.eval_shape(_split, types[1]), _split(args)))


def _split(tree: Any) -> Any:
    def split(leaf: jax.Array) -> jax.Array:
        if leaf.dtype != np.float64:
            return leaf.astype(np.int32) if leaf.dtype == np.int64 else leaf
        parts = []
        for _ in range(3):
            # The barrier keeps XLA from treating a round trip through float32 as exact.
            parts.append(jax.lax.optimization_barrier(leaf.astype(np.float32)))
            leaf = jnp.where(jnp.isfinite(parts[-1]), leaf - parts[-1].astype(np.float64), 0)
        return jnp.stack(parts)

    return jax.tree.map(split, tree)


def _join(types: Any, parts: Any) -> Any:
    def join(like: jax.ShapeDtypeStruct, part: jax.Array) -> jax.Array:
        return part.astype(like.dtype).sum(0) if like.dtype == np.float64 else part.astype(like.dtype)

    return jax.tree.map(join, types, parts)
