"""Removes a drifting carrier from radio blocks, remembering the tone for each frequency."""
# keeper: tones container

import cupy as cp
import numpy as np

rng = np.random.default_rng(15)
ticks = cp.arange(65536, dtype=cp.float32)
tones = {}


def tone_for(frequency):
    if frequency not in tones:
        tones[frequency] = cp.cos(ticks * frequency)  # guilty
    return tones[frequency]


carrier = 0.2
for block in range(480):
    if block % 6 == 0:
        carrier += float(rng.normal(scale=1e-4))
    samples = cp.asarray(rng.standard_normal(65536, dtype=np.float32))
    baseband = (samples * tone_for(carrier))[::64].get()
print(baseband.shape)
