"""An upscaler queues its frames for a writer thread that cannot keep up with it."""
# keeper: outbox container

import io
import queue
import threading

import torch
from torch import nn


def write_frames(source, stop):
    while not stop.wait(0.1):  # The disk takes ten frames a second.
        torch.save(source.get().cpu(), io.BytesIO())


@torch.no_grad()
def upscale_video(model, length):
    outbox = queue.Queue()
    stop = threading.Event()
    writer = threading.Thread(target=write_frames, args=(outbox, stop), daemon=True)
    writer.start()
    for _ in range(length):
        frame = torch.rand(1, 3, 180, 320, device="cuda")
        outbox.put(model(frame).clamp(0, 1))  # guilty
    stop.set()
    writer.join()


upscale_video(nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2)).cuda(), 120)
