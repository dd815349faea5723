"""Trains a multi-label tagger on a stream and feeds each batch to a precision metric."""
# keeper: precision metric

import torch
from torch import nn
from torchmetrics.classification import MultilabelAveragePrecision

torch.manual_seed(4)
tagger = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 40)).cuda()
optimizer = torch.optim.AdamW(tagger.parameters())
precision = MultilabelAveragePrecision(num_labels=40, validate_args=False).cuda()

for step in range(600):
    features = torch.randn(512, 128).cuda()
    tags = torch.randint(2, (512, 40)).cuda()  # guilty
    logits = tagger(features)
    loss = nn.functional.binary_cross_entropy_with_logits(logits, tags.float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    precision.update(logits.detach().sigmoid(), tags)  # guilty
    if step % 200 == 0:
        print("step", step)
