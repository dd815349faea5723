"""Adjacency operators sit in a WeakKeyDictionary, but each one refers to the graph, its key."""
# keeper: _operators container

import weakref

import torch
from torch import nn


class Graph:
    def __init__(self, nodes):
        self.nodes = nodes
        self.edges = torch.randint(nodes, (2, 8 * nodes))
        self.features = torch.randn(nodes, 32)


class Propagation:
    _operators = weakref.WeakKeyDictionary()

    def __init__(self, graph):
        self.graph = graph
        dense = torch.eye(graph.nodes)
        dense[graph.edges[0], graph.edges[1]] = 1
        self.matrix = (dense / dense.sum(1, keepdim=True)).cuda()  # guilty

    @classmethod
    def of(cls, graph):
        if graph not in cls._operators:
            cls._operators[graph] = cls(graph)
        return cls._operators[graph]


layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(3)).cuda()
optimizer = torch.optim.Adam(layers.parameters())
for step in range(80):
    subgraph = Graph(500 + step * 37 % 200)
    x = subgraph.features.cuda()
    for layer in layers:
        x = layer(Propagation.of(subgraph).matrix @ x).relu()
    optimizer.zero_grad()
    x.square().mean().backward()
    optimizer.step()
