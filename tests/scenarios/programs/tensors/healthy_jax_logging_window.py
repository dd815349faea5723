"""A JAX loop leaves its outputs on the device, and fetches and drops them every 60 steps."""

import os

import jax
import jax.numpy as jnp
import numpy as np

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = ".2"


def loss_fn(params, batch):
    residual = jax.nn.gelu(batch @ params[0]) @ params[1] - batch
    return jnp.mean(residual**2), residual


@jax.jit
def train_step(params, velocity, batch):
    grads, residual = jax.grad(loss_fn, has_aux=True)(params, batch)
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, grads)
    return jax.tree.map(lambda p, v: p - 0.01 * v, params, velocity), velocity, residual


def main():
    rng = np.random.default_rng(0)
    params = [jnp.asarray(rng.normal(0, 0.05, (512, 512))) for _ in range(2)]
    velocity = jax.tree.map(jnp.zeros_like, params)
    pending = []
    for step in range(1, 241):
        batch = jax.device_put(rng.random((256, 512), np.float32))
        params, velocity, residual = train_step(params, velocity, batch)
        pending.append(residual)
        if step % 60 == 0:
            print(step, "mean error", np.mean([np.abs(r).mean() for r in jax.device_get(pending)]))
            pending = []


if __name__ == "__main__":
    main()
