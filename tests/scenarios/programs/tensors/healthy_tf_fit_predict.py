"""Keras fits with validation and a copy of the best weights, then gathers a test set's logits."""

import os

import numpy as np
from tensorflow import keras

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"

keras.utils.set_random_seed(0)
x, y = np.random.rand(4096, 256).astype("float32"), np.random.randint(1000, size=4096)
model = keras.Sequential(
    [keras.Input((256,)), keras.layers.Dense(512, "relu"), keras.layers.Dense(1000)]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile("adam", loss, jit_compile=False)
best = keras.callbacks.EarlyStopping(patience=20, restore_best_weights=True)
model.fit(x[:1280], y[:1280], 64, epochs=8, validation_split=0.2, callbacks=[best], verbose=0)
logits = [model(batch, training=False) for batch in np.split(x[1280:], 44)]
print("accuracy", np.mean(np.concatenate(logits).argmax(1) == y[1280:]))
