"""A JAX Langevin sampler stacks each chain's draws, and keeps only their mean, on the host."""

import os

import jax
import jax.numpy as jnp
import numpy as np

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@jax.jit
def move(position, noise):
    slope = jax.grad(lambda x: jnp.sum((x**2 - 1) ** 2))(position)
    return position - 0.01 * slope + 0.14 * noise


def run_chain(rng):
    position = jnp.zeros((256, 256))
    draws = []
    for _ in range(50):
        position = move(position, rng.standard_normal((256, 256), np.float32))
        draws.append(position)
    return np.asarray(jnp.stack(draws[10:]).mean(0))


def main():
    rng = np.random.default_rng(0)
    means = [run_chain(rng) for _ in range(5)]
    print("spread between chains", np.std(means, axis=0).mean())


if __name__ == "__main__":
    main()
