"""A CuPy loop keeps a thumbnail of each frame, in room that the pool already has."""
# keeper: thumbnails container

import cupy

cupy.empty(1 << 28, "uint8")
thumbnails = []
for _ in range(80):
    frame = cupy.empty((1080, 1920, 3), "uint8")
    thumbnails.append(cupy.empty((108, 192, 3), "uint8"))  # guilty
