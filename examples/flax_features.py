"""Features from a Flax network of one's own; thermostat.toml compares them with hand-made ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp

bias = nn.initializers.normal(1.0)
network = nn.Sequential([nn.Dense(32, bias_init=bias), nn.gelu, nn.Dense(24, bias_init=bias), nn.gelu])
# Load trained parameters here instead. A sweep notices when the features' values change.
params = network.init(jax.random.key(0), jnp.zeros((1, 2)))


def encoder(obs: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.asarray(network.apply(params, jnp.concatenate([obs, action], axis=1)))
