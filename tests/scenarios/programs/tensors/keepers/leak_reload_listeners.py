"""Each editing session subscribes a method to a settings object, and none unsubscribes."""
# keeper: _listeners container

from collections import defaultdict

import torch
from torch import nn


class Settings:
    def __init__(self):
        self._listeners = defaultdict(list)

    def on(self, event, callback):
        self._listeners[event].append(callback)

    def emit(self, event):
        for callback in self._listeners[event]:
            callback()


class Session:
    def __init__(self, photo):
        self.embedding = encoder(photo.cuda())  # guilty
        self.stale = False
        settings.on("model_changed", self.invalidate)

    def invalidate(self):
        self.stale = True

    def click(self, row, column):
        prompt = self.embedding[:, :, row, column, None, None]
        return (self.embedding * prompt).sum(1).sigmoid().cpu()


settings = Settings()
encoder = nn.Conv2d(3, 128, 4, 4).cuda().requires_grad_(False)
for user in range(90):
    session = Session(torch.rand(1, 3, 256, 256))
    masks = [session.click(row, 20) for row in (8, 30)]
    del session
    if user == 45:
        settings.emit("model_changed")
