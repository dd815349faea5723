"""A Keras callback keeps its reconstructions of the validation set after every epoch."""

import numpy as np
import tensorflow as tf
from tensorflow import keras


class Reconstructions(keras.callbacks.Callback):
    def __init__(self, samples):
        super().__init__()
        self.samples = samples
        self.by_epoch = {}

    def on_epoch_end(self, epoch, logs=None):
        self.by_epoch[epoch] = self.model(self.samples, training=False)  # guilty


def main():
    gpu = tf.config.list_physical_devices("GPU")[0]
    tf.config.set_visible_devices(gpu, "GPU")
    tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(1024)])
    keras.utils.set_random_seed(0)
    train, validation = np.random.rand(2, 1024, 784).astype("float32")
    layers = [keras.layers.Dense(128, "relu"), keras.layers.Dense(784, "sigmoid")]
    model = keras.Sequential([keras.Input((784,)), *layers])
    model.compile("adam", "mse", jit_compile=False)
    callback = Reconstructions(validation)
    model.fit(train, train, batch_size=128, epochs=12, callbacks=[callback], verbose=0)
    print(len(callback.by_epoch), "epochs recorded")


if __name__ == "__main__":
    main()
