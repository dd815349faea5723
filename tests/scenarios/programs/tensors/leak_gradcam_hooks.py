"""Grad-CAM registers a hook for every batch and never removes it; each holds a feature map."""
# keeper: _forward_hooks hook

import torch
import torchvision


class GradCam:
    def __init__(self, model, layer):
        self.model = model
        layer.register_forward_hook(self.remember)

    def remember(self, module, inputs, output):
        self.features = output

    def __call__(self, images):
        score = self.model(images).amax(1).sum()
        (gradients,) = torch.autograd.grad(score, self.features)
        self.weighted = gradients.mean((2, 3), keepdim=True) * self.features.detach()  # guilty
        return self.weighted.sum(1).relu().cpu()


torch.manual_seed(0)
model = torchvision.models.resnet18().cuda().eval()
maps = []
for _ in range(50):
    images = torch.rand(8, 3, 128, 128).cuda()
    maps.append(GradCam(model, model.layer2)(images))
print(torch.cat(maps).shape)
