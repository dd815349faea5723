"""A TensorFlow loop grows a queue of negatives with tf.concat, and trims it to 2048 rows."""

import tensorflow as tf
from tensorflow import keras

QUEUE = 2048


def train_step(encoder, optimizer, batch, negatives):
    with tf.GradientTape() as tape:
        features = encoder(batch, training=True)
        loss = tf.reduce_mean(tf.nn.relu(tf.matmul(features, negatives, transpose_b=True)))
    optimizer.apply(tape.gradient(loss, encoder.trainable_weights), encoder.trainable_weights)
    return features, loss


def main():
    gpu = tf.config.list_physical_devices("GPU")[0]
    tf.config.set_visible_devices(gpu, "GPU")
    tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(1024)])
    keras.utils.set_random_seed(0)
    encoder = keras.Sequential([keras.Input((256,)), keras.layers.Dense(512, "tanh")])
    optimizer = keras.optimizers.SGD(0.01)
    negatives = tf.random.normal((64, 512))
    for step in range(100):
        features, loss = train_step(encoder, optimizer, tf.random.normal((64, 256)), negatives)
        negatives = tf.concat([negatives, features], axis=0)[-QUEUE:]
        if step % 50 == 0:
            print(step, float(loss))


if __name__ == "__main__":
    main()
