"""A whole training step, captured in a CUDA graph and replayed."""

import torch
from torch import nn

model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
batch = torch.randn(256, 512, device="cuda")


def step():
    loss = nn.functional.mse_loss(model(batch), batch)
    loss.backward()
    optimizer.step()
    return loss.detach()


warm_up = torch.cuda.Stream()
warm_up.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(warm_up):
    for _ in range(3):
        step()
        optimizer.zero_grad()
torch.cuda.current_stream().wait_stream(warm_up)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()
for _ in range(10):
    batch.normal_()
    graph.replay()
print("loss", loss.item())
print("reserved", torch.cuda.memory_reserved())
