"""A streaming recogniser carries its LSTM state on with eval() but without no_grad()."""
# keeper: state graph

import torch
from torch import nn


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(80, 512)
        self.cell = nn.LSTMCell(512, 512)
        self.head = nn.Linear(512, 32)

    def forward(self, frames, state):
        features = torch.relu(self.project(frames))  # guilty
        state = self.cell(features, state)  # guilty
        return self.head(state[0]), state


torch.manual_seed(0)
model = Recogniser().cuda().eval()
state = None
transcript = []
for _ in range(300):
    frames = torch.randn(64, 80).cuda()  # guilty
    logits, state = model(frames, state)
    transcript.append(logits.argmax(-1).tolist())
print(len(transcript), "frames")
