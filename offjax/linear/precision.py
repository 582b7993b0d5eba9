"""Float64 inside a kernel, whatever the caller's setting, transforms and hardware.

`jax.enable_x64` alone is not enough: vmap and grad revisit a traced function after its context has
closed, and then round to float32 without an error. Each transform here re-enters the context.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Kernel = Callable[..., Any]

_inside_kernel = ContextVar("inside_kernel", default=False)
_host_requested = ContextVar("host_requested", default=False)


@contextlib.contextmanager
def _enabled(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def host_kernels() -> contextlib.AbstractContextManager[None]:
    """Kernels traced in this context compute on the host through a callback, as they always do on a TPU."""
    if jax.devices()[0] == jax.local_devices(backend="cpu")[-1]:
        raise RuntimeError("the callback would wait for its own caller; set jax_num_cpu_devices to 2 or more")
    return _enabled(_host_requested)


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
    def build(result: np.dtype, on_host: bool, static: tuple[tuple[str, Any], ...]) -> Kernel:
        def widened(*args: Any) -> Any:
            with _enabled(_inside_kernel):
                return _cast(run(args, dict(static)), result)

        widened.__name__ = kernel.__name__
        return jax.jit(_differentiable(widened, on_host))

    @functools.wraps(kernel)
    def call(*args: Any, **static: Any) -> Any:
        if _inside_kernel.get():
            return run(args, static)
        result = jnp.result_type(float) if narrow else np.dtype(np.float64)
        on_host = _host_requested.get() or (jax.default_backend() == "tpu" and not _placed_on_cpu())
        with jax.enable_x64(True):
            return build(result, on_host, tuple(static.items()))(*args)

    return call


def as_array(value: Any) -> Any:
    """An array of the value's own precision; `jnp.asarray` would round float64 when x64 is off."""
    if value is None or isinstance(value, jax.Array):
        return value
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    return np.asarray(value)


def _placed_on_cpu() -> bool:
    device = jax.default_device.value
    return getattr(device, "platform", device) == "cpu"


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype) if _is_float(leaf) else leaf, tree)


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if _is_float(leaf) else None, tree)


def _differentiable(kernel: Kernel, on_host: bool) -> Kernel:
    forward = _batchable(kernel, on_host)

    def pull_back(args: Any, cotangent: Any) -> Any:
        out, vjp = jax.vjp(lambda *inputs: _floats(kernel(*inputs)), *args)
        # Where a vmap shares an output, JAX sums its cotangents in the caller's type.
        return _floats(vjp(jax.tree.map(lambda like, given: given.astype(like.dtype), out, cotangent)))

    def backward(args: Any, cotangent: Any) -> Any:
        with jax.enable_x64(True):
            return _differentiable(pull_back, on_host)(args, _floats(cotangent))

    wrapped = jax.custom_vjp(forward)
    wrapped.defvjp(lambda *args: (wrapped(*args), args), backward)
    return wrapped


def _batchable(kernel: Kernel, on_host: bool) -> Kernel:
    wrapped = jax.custom_batching.custom_vmap(functools.partial(_call_host, kernel) if on_host else kernel)

    @wrapped.def_vmap
    def batch(size: int, batched: Any, *args: Any) -> Any:
        axes = tuple(jax.tree.map(lambda is_batched: 0 if is_batched else None, batched))
        out = _batchable(jax.vmap(kernel, axes, axis_size=size), on_host)(*args)
        return out, jax.tree.map(lambda _: True, out)

    def scoped(*args: Any) -> Any:
        with jax.enable_x64(True):
            return wrapped(*args)

    return scoped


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
