"""A method under functools.cache returns a plain number, but its keys hold every mesh it saw."""
# keeper: radius cache

import functools

import torch


class Mesh:
    def __init__(self, points):
        self.vertices = points.to("cuda")  # guilty

    @functools.cache  # noqa: B019
    def radius(self):
        centred = self.vertices - self.vertices.mean(0)
        return centred.norm(dim=1).max().item()

    def normalised(self):
        return (self.vertices - self.vertices.mean(0)) / (self.radius() + 1e-6)


def read_meshes(count):
    for index in range(count):
        yield Mesh(torch.randn(100_000 + 5_000 * (index % 7), 3))


encoder = torch.nn.Linear(3, 16).cuda().requires_grad_(False)
descriptors = [encoder(mesh.normalised()).amax(0).cpu() for mesh in read_meshes(110)]
print(len(descriptors), "meshes described")
