"""A persistent GradientTape is opened around the whole loop, so it records every step."""

import os

import tensorflow as tf

os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"

tf.random.set_seed(0)
encoder = tf.Variable(tf.random.normal((512, 256), stddev=0.05))
decoder = tf.Variable(tf.random.normal((256, 512), stddev=0.05))

with tf.GradientTape(persistent=True) as tape:
    for step in range(150):
        batch = tf.random.normal((256, 512))  # guilty
        code = tf.nn.relu(batch @ encoder)  # guilty
        loss = tf.nn.l2_loss(code @ decoder - batch)
        with tape.stop_recording():
            gradients = tape.gradient(loss, [encoder, decoder])
            encoder.assign_sub(1e-5 * gradients[0])  # guilty
            decoder.assign_sub(1e-5 * gradients[1])
        if step % 50 == 0:
            print(step, float(loss))
