"""What differs between a CPU and an accelerator, and control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def on_cpu() -> bool:
    """Whether work goes to a CPU by default. Arrays may be placed elsewhere, so only speed may hang on it."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def each(compute: Callable[[Any], Any], batch: Any) -> Any:
    """Map over a leading axis: at once on an accelerator, in turn on a CPU to stay in cache."""
    return jax.lax.map(compute, batch) if on_cpu() else jax.vmap(compute)(batch)


def in_turn(solver: Callable[..., Any]) -> Callable[..., Any]:
    """In a program that is compiled for a CPU, `solver` takes a batch one matrix at a time.

    A batched LAPACK call holds one of XLA's threads while it waits for the others, so two such calls at
    once deadlock on two cores (jaxlib 0.10).
    """
    solve = jax.custom_batching.custom_vmap(lambda *arrays: solver(*arrays))  # hides its default arguments

    @solve.def_vmap
    def batch(size: int, batched: Any, *arrays: Any) -> Any:
        def at(index: jax.Array) -> Any:
            return solve(*jax.tree.map(lambda a, mapped: a[index] if mapped else a, list(arrays), batched))

        axes = tuple(jax.tree.map(lambda mapped: 0 if mapped else None, batched))
        out = jax.lax.platform_dependent(
            cpu=lambda: jax.lax.map(at, jnp.arange(size)), default=lambda: jax.vmap(solver, axes)(*arrays)
        )
        return out, jax.tree.map(lambda _: True, out)

    return solve


def when(needed: jax.Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute()` where `needed`, which may follow its leading axes, and `otherwise` elsewhere.

    Under `vmap` a plain `cond` runs both branches. This skips the work unless some of the batch needs it.
    """

    def choose(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(needed, range(needed.ndim, new.ndim)), new, old)

    return jax.lax.cond(
        _anywhere(needed), lambda: jax.tree.map(choose, compute(), otherwise), lambda: otherwise
    )


@jax.custom_batching.custom_vmap
def _anywhere(flags: jax.Array) -> jax.Array:
    return flags.any()


_anywhere.def_vmap(lambda size, batched, flags: (_anywhere(flags), False))
