"""Weights are averaged over the last three epochs, but those of every epoch are kept."""

import os

import jax
import jax.numpy as jnp
import numpy as np

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@jax.jit
def loss_fn(params, batch):
    return jnp.mean((jnp.tanh(batch @ params[0]) @ params[1] - batch) ** 2)


@jax.jit
def update(params, batch):
    return jax.tree.map(lambda p, g: p - 0.01 * g, params, jax.grad(loss_fn)(params, batch))


def train(params, batches):
    snapshots = []
    for _ in range(15):
        for batch in batches:
            params = update(params, batch)  # guilty
        snapshots.append(params)
    return jax.tree.map(lambda *last: sum(last) / len(last), *snapshots[-3:])


def evaluate(params, batches):
    return np.mean([float(loss_fn(params, batch)) for batch in batches])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    data = rng.random((30, 128, 1024), np.float32)
    initial = [jnp.asarray(rng.normal(0, 0.03, (1024, 1024))) for _ in range(2)]
    print("test loss", evaluate(train(initial, data[:20]), data[20:]))
