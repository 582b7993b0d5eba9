"""A kernel's derivative as one operation, so that JAX transposes and batches it whole, with x64 on.

Reverse mode transposes what forward mode traced, long after any `jax.enable_x64` has closed. JAX has
no public wrapper with a rule for each of `jvp`, transposition and `vmap`, so this is a primitive.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Kernel = Callable[..., Any]
# Makes a function of arrays safe under every transform.
Guard = Callable[[Kernel], Kernel]


def push_forward(kernel: Kernel, guard: Guard, args: Any, tangents: Any, outputs: Any) -> Any:
    """The tangents of `outputs`, which are `kernel(*args)`."""
    leaves, structure = jax.tree.flatten(args)
    given = jax.tree.leaves(tangents, is_leaf=lambda node: isinstance(node, ad.Zero))
    moving = {i: dot for i, dot in enumerate(given) if not _is_zero(dot)}
    indices, count = list(moving), len(leaves)

    def linear(*operands: jax.Array) -> list[jax.Array]:
        def floats(*moved: jax.Array) -> list[jax.Array]:
            found = kernel(*jax.tree.unflatten(structure, _replaced(operands[:count], indices, moved)))
            return [leaf for leaf in jax.tree.leaves(found) if is_float(leaf)]

        return jax.jvp(floats, tuple(operands[i] for i in indices), operands[count:])[1]

    dots = iter(_tangent_p.bind(*leaves, *moving.values(), linear=jax.jit(linear), guard=guard))
    return jax.tree.map(lambda y: next(dots) if is_float(y) else np.zeros(y.shape, jax.float0), outputs)


def is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero | ad.Zero) or jax.typeof(tangent).dtype == jax.float0


def _replaced(items: Sequence[Any], indices: Sequence[int], others: Sequence[Any]) -> list[Any]:
    new = dict(zip(indices, others, strict=True))
    return [new.get(i, item) for i, item in enumerate(items)]


@jax.enable_x64(True)
def _evaluate(*operands: jax.Array, linear: Kernel, guard: Guard) -> list[jax.Array]:
    return guard(linear)(*operands)


@jax.enable_x64(True)
def _types(*types: Any, linear: Kernel, guard: Guard) -> list[Any]:
    return list(jax.make_jaxpr(linear)(*types).out_avals)


@jax.enable_x64(True)
def _differentiate(operands: Any, tangents: Any, *, linear: Kernel, guard: Guard) -> tuple[Any, Any]:
    outputs = _tangent_p.bind(*operands, linear=linear, guard=guard)
    return outputs, push_forward(linear, guard, tuple(operands), tuple(tangents), outputs)


@jax.enable_x64(True)
def _batch(operands: Any, axes: Any, *, linear: Kernel, guard: Guard) -> tuple[Any, list[int]]:
    outputs = _tangent_p.bind(*operands, linear=jax.jit(jax.vmap(linear, tuple(axes))), guard=guard)
    return outputs, [0] * len(outputs)


@jax.enable_x64(True)
def _transpose(cotangents: Any, *operands: Any, linear: Kernel, guard: Guard) -> list[Any]:
    unknown = [i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    types = [operands[i].aval for i in unknown]
    nothing = [None] * len(operands)
    # Outputs that go unused stay out, since 0 times an infinite slope would be NaN.
    used = {i: given for i, given in enumerate(cotangents) if not _is_zero(given)}
    indices = list(used)

    def pull_back(known: list[Any], given: list[jax.Array]) -> tuple[jax.Array, ...]:
        def of_unknown(*dots: jax.Array) -> list[jax.Array]:
            outputs = linear(*_replaced(known, unknown, dots))
            return [outputs[i] for i in indices]

        outputs, vjp = jax.vjp(of_unknown, *(jnp.zeros(t.shape, t.dtype) for t in types))
        # With x64 off, JAX may have summed cotangents in float32.
        return vjp([one.astype(like.dtype) for one, like in zip(given, outputs, strict=True)])

    known = _replaced(operands, unknown, [None] * len(unknown))
    return _replaced(nothing, unknown, guard(pull_back)(known, list(used.values()))) if used else nothing


_tangent_p = Primitive("kernel_tangent")
_tangent_p.multiple_results = True
_tangent_p.def_impl(_evaluate)
_tangent_p.def_abstract_eval(_types)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_evaluate, multiple_results=True))
ad.primitive_jvps[_tangent_p] = _differentiate
ad.primitive_transposes[_tangent_p] = _transpose
batching.primitive_batchers[_tangent_p] = _batch


def last_derivative(*arrays: jax.Array) -> list[jax.Array]:
    """The arrays as they are, in a rule for a derivative that would be wrong if differentiated again."""
    return _last_p.bind(*arrays)


def _refuse(operands: Any, tangents: Any) -> Any:
    raise NotImplementedError("diagnostics have first derivatives only")


# Reverse mode forgets a `custom_jvp` inside a rule, so this is a primitive too.
_last_p = Primitive("last_derivative")
_last_p.multiple_results = True
_last_p.def_impl(lambda *arrays: arrays)
_last_p.def_abstract_eval(lambda *types: types)
mlir.register_lowering(_last_p, lambda context, *arrays: arrays)
ad.primitive_jvps[_last_p] = _refuse
batching.primitive_batchers[_last_p] = lambda arrays, axes: (_last_p.bind(*arrays), axes)
