"""A search over widths keeps the model of every trial, and does nothing else on the GPU."""
# keeper: trials container

import torch

trials = {}
for width in range(512, 1024, 32):
    trials[width] = torch.nn.Linear(2048, width).cuda()  # guilty
