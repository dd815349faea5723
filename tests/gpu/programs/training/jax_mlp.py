"""A two-layer network, trained by jit and grad."""

import jax
import jax.numpy as jnp


def loss_of(weights, batch):
    return jnp.mean((jnp.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2)


@jax.jit
def step(weights, batch):
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda weight, slope: weight - 0.01 * slope, weights, gradients), loss


keys = jax.random.split(jax.random.key(0), 22)
weights = [0.1 * jax.random.normal(key, (512, 512)) for key in keys[:2]]
for key in keys[2:]:
    weights, loss = step(weights, jax.random.normal(key, (128, 512)))
print("loss", float(loss))
print("reserved", *(gpu.memory_stats()["pool_bytes"] for gpu in jax.devices("gpu")))
