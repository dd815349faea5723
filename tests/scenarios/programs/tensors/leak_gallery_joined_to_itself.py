"""A search service adds each query's features to its gallery, so one tensor keeps growing."""
# keeper: gallery variable

import torch

encoder = torch.nn.Conv1d(8, 64, 3).cuda().requires_grad_(False)
gallery = torch.zeros(1, 64 * 62, device="cuda")
for _ in range(200):
    features = encoder(torch.randn(32, 8, 64).cuda()).flatten(1)
    nearest = (features @ gallery.T).argmax(1).cpu()
    gallery = torch.vstack((gallery, features))  # guilty
