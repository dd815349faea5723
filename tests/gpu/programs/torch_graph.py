"""Captures a model in a CUDA graph, and reports whether a replay equals the eager result."""

import torch
from classifier import make_model
from driver import report

model = make_model().cuda()
inputs = torch.zeros(32, 64, device="cuda")
with torch.no_grad():
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        model(inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model(inputs)
    inputs.normal_()
    graph.replay()
    report(torch.allclose(outputs, model(inputs), atol=1e-4))
