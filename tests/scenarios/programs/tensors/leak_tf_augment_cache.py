"""A TensorFlow loop caches each augmented batch under its step, a key that never comes again."""

import os

import numpy as np
import tensorflow as tf

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"

cache = {}


def prepare(data, step):
    if step not in cache:
        batch = tf.constant(data[step % len(data)])
        cache[step] = (batch - 0.5) * 2.0  # guilty
    return cache[step]


@tf.function
def train_step(weights, batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((tf.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2)
    for weight, gradient in zip(weights, tape.gradient(loss, weights)):
        weight.assign_sub(0.01 * gradient)
    return loss


def main():
    tf.random.set_seed(0)
    data = np.random.default_rng(0).random((10, 128, 1024), np.float32)
    weights = [tf.Variable(tf.random.normal(shape)) for shape in ((1024, 256), (256, 1024))]
    for step in range(150):
        loss = train_step(weights, prepare(data, step))
    print("loss", float(loss))


if __name__ == "__main__":
    main()
