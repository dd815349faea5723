"""A JAX loop keeps each step's metrics on the device, and the logits are among them."""

import os

import jax
import jax.numpy as jnp
import numpy as np

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = ".2"


def loss_fn(params, inputs, labels):
    logits = jax.nn.relu(inputs @ params["hidden"]) @ params["output"]
    return -jnp.mean(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 1000)), logits


@jax.jit
def train_step(params, inputs, labels):
    (loss, logits), grads = jax.value_and_grad(loss_fn, has_aux=True)(params, inputs, labels)
    params = jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)
    return params, {"loss": loss, "logits": logits}


def main():
    rng = np.random.default_rng(0)
    shapes = {"hidden": (256, 512), "output": (512, 1000)}
    params = {name: jnp.asarray(rng.normal(0, 0.05, shape)) for name, shape in shapes.items()}
    history = []
    for step in range(200):
        inputs, labels = rng.random((128, 256), np.float32), rng.integers(1000, size=128)
        params, metrics = train_step(params, inputs, labels)  # guilty
        history.append(metrics)
        if step % 50 == 49:
            print(step, np.mean([float(m["loss"]) for m in history[-50:]]))


if __name__ == "__main__":
    main()
