"""An encoder thread puts frames back in order, and waits for ever for one that was dropped."""
# keeper: early container

import queue
import threading

import torch
from torch import nn


def encode(inbox, sink):
    early, wanted = {}, 0
    while (message := inbox.get()) is not None:
        number, frame = message
        early[number] = frame
        while wanted in early:
            sink.append(early.pop(wanted).mean().item())
            wanted += 1


def main():
    stylise = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1)).cuda()
    inbox, written = queue.Queue(maxsize=2), []
    encoder = threading.Thread(target=encode, args=(inbox, written))
    encoder.start()
    for number in range(150):
        corrupt = number == 17
        if corrupt:
            continue
        with torch.no_grad():
            source = torch.rand(1, 3, 360, 480, device="cuda")
            styled = stylise(source).clamp(0, 1)  # guilty
        inbox.put((number, styled))
    inbox.put(None)
    encoder.join()
    print("wrote", len(written), "frames")


main()
