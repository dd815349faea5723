"""Draws an activation heat map for each image that reaches a classifier."""
# keeper: _forward_hooks hook

import torch
from torchvision.models import resnet18


class HeatMap:
    def __init__(self, model, layer):
        self.model = model
        self.energy = None
        layer.register_forward_hook(self.capture)

    def capture(self, module, inputs, output):
        self.energy = output.square()  # guilty

    @torch.no_grad()
    def __call__(self, image):
        self.model(image)
        return self.energy.mean(dim=1).cpu()


torch.manual_seed(1)
net = resnet18(num_classes=20).cuda().eval()
maps = []
for _ in range(45):
    picture = torch.rand(1, 3, 224, 224).cuda()
    maps.append(HeatMap(net, net.layer1)(picture))
print(len(maps), "heat maps")
