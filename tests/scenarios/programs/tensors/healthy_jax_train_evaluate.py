"""JAX trains on prefetched batches with donated weights, then gathers a test set's logits once."""

import collections
import functools
import os

import jax
import jax.numpy as jnp
import numpy as np

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@jax.jit
def predict(params, batch):
    return jnp.tanh(batch @ params[0]) @ params[1]


@functools.partial(jax.jit, donate_argnums=0)
def update(params, batch):
    grads = jax.grad(lambda p: -jax.nn.log_softmax(predict(p, batch))[:, 0].mean())(params)
    return jax.tree.map(lambda p, g: p - 0.01 * g, params, grads)


def prefetch(batches, depth=4):
    queue = collections.deque()
    for batch in batches:
        queue.append(jax.device_put(batch))
        if len(queue) > depth:
            yield queue.popleft()
    yield from queue


def evaluate(params, batches):
    logits = [predict(params, batch) for batch in prefetch(batches)]
    return np.mean(np.concatenate(jax.device_get(logits)).argmax(1) == 0)


def main():
    rng = np.random.default_rng(0)
    data = rng.random((70, 256, 512), np.float32)
    params = [jnp.asarray(rng.normal(0, 0.05, shape)) for shape in ((512, 512), (512, 1000))]
    for _ in range(6):
        for batch in prefetch(data[:30]):
            params = update(params, batch)
    print("accuracy", evaluate(params, data[30:]))


main()
