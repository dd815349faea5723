"""Keras on TensorFlow, whose pool is given a fixed size."""

import numpy
import tensorflow as tf

POOL_MIB = 1024
gpu = tf.config.list_physical_devices("GPU")[0]
tf.config.set_visible_devices(gpu, "GPU")
tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(POOL_MIB)])

layers = [tf.keras.layers.Dense(256, "relu"), tf.keras.layers.Dense(64)]
model = tf.keras.Sequential([tf.keras.Input((64,)), *layers])
model.compile("adam", "mse")
samples = numpy.random.rand(256, 64).astype("float32")
print("loss", model.fit(samples, samples, epochs=2, verbose=0).history["loss"][-1])
print("reserved", POOL_MIB << 20)
