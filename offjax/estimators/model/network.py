"""A small network, and the training of several copies of it at once."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

WIDTH = 64
# Every call has one shape, so that nothing is compiled again for another length of log.
BATCH_ROWS = 256
CHUNK_STEPS = 50
PREDICT_ROWS = 512
LEARNING_RATE = 0.03

Params = Any
# (params, *columns of one batch) -> a number
Loss = Callable[..., jax.Array]


class SkipMLP(nn.Module):
    """The inputs also reach the last layer directly, so that linear effects are exact."""

    depth: int
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = x
        for _ in range(self.depth):
            hidden = nn.silu(nn.Dense(WIDTH)(hidden))
        return nn.Dense(self.outputs)(jnp.concatenate([hidden, x], -1))


def forward(params: Params, x: jax.Array) -> Any:
    depth = len(params) - 1
    return SkipMLP(depth, len(params[f"Dense_{depth}"]["bias"])).apply({"params": params}, x)


_compiled_forward = jax.jit(forward)


def predict(params: Params, x: np.ndarray) -> np.ndarray:
    padded = np.resize(x, (-(-len(x) // PREDICT_ROWS), PREDICT_ROWS, x.shape[1]))
    return np.concatenate([_compiled_forward(params, part) for part in padded])[: len(x)]


def initial(rng: np.random.Generator, inputs: int, depth: int, bias: np.ndarray) -> Params:
    """Drawn in NumPy, since compiling JAX's initialisers takes longer than training. It gives `bias`."""
    sizes = [inputs, *[WIDTH] * depth]
    layers = [(rng.normal(0, size**-0.5, (size, WIDTH)), np.zeros(WIDTH)) for size in sizes[:-1]]
    layers.append((np.zeros((WIDTH + inputs, len(bias))), bias))
    return {
        f"Dense_{index}": {"kernel": np.float32(kernel), "bias": np.float32(bias)}
        for index, (kernel, bias) in enumerate(layers)
    }


def train(
    loss: Loss,
    members: list[Params],
    columns: tuple[np.ndarray, ...],
    rows: list[np.ndarray],
    penalties: np.ndarray,
    steps: int,
    rng: np.random.Generator,
    rate: float = 1.0,
) -> list[Params]:
    """Each member learns from its own `rows` of the columns, at a relative `rate` that falls to zero."""
    params = jax.tree.map(lambda *leaves: np.stack(leaves), *members)
    state = _initial_state(params)
    chunks = -(-steps // CHUNK_STEPS)
    rates = rate * np.cos(np.linspace(0, np.pi / 2, chunks * CHUNK_STEPS, dtype=np.float32)) ** 2
    for chunk_rates in rates.reshape(chunks, -1):
        picked = np.stack([rng.choice(own, (CHUNK_STEPS, BATCH_ROWS)) for own in rows], 1)
        batches = tuple(column[picked] for column in columns)
        params, state = _steps(loss, jax.block_until_ready(params), state, batches, chunk_rates, penalties)
    params = jax.device_get(params)
    return [jax.device_put(jax.tree.map(lambda leaf, at=at: leaf[at], params)) for at in range(len(members))]


def blend(first: Params, second: Params, part: float) -> Params:
    return jax.device_put(jax.tree.map(lambda a, b: a + part * (b - a), *jax.device_get((first, second))))


def _optimiser() -> Any:
    """Muon fits dynamics several times more closely than Adam does in the same time."""
    import optax

    return optax.contrib.muon(LEARNING_RATE, ns_steps=3, adam_learning_rate=LEARNING_RATE / 3)


@functools.partial(jax.jit, static_argnums=0)
def _steps(
    loss: Loss, params: Params, state: Any, batches: Any, rates: jax.Array, penalties: jax.Array
) -> Any:
    def penalised(params: Params, batch: Any) -> jax.Array:
        """With a group lasso on each input's weights in the first layer."""
        return loss(params, *batch) + penalties @ jnp.sqrt(
            jnp.square(params["Dense_0"]["kernel"]).sum(1) + 1e-8
        )

    def step(params: Params, state: Any, batch: Any, rate: jax.Array) -> Any:
        updates, state = _optimiser().update(jax.grad(penalised)(params, batch), state, params)
        return jax.tree.map(lambda leaf, update: leaf + rate * update, params, updates), state

    def all_members(carried: Any, inputs: Any) -> Any:
        return jax.vmap(step, (0, 0, 0, None))(*carried, *inputs), None

    return jax.lax.scan(all_members, (params, state), (batches, rates))[0]


@jax.jit
def _initial_state(params: Params) -> Any:
    return jax.vmap(_optimiser().init)(params)
