"""Each scan is segmented into a new object, but the list of masks belongs to the class."""
# keeper: masks container

import torch
from torch import nn


class Study:
    patient = None
    masks = []  # noqa: RUF012

    def __init__(self, patient):
        self.patient = patient

    def segment(self, model, image):
        with torch.inference_mode():
            logits = model(image)
            self.masks.append(logits.softmax(1))  # guilty

    def lesion_area(self):
        return sum(mask[:, 1].sum().item() for mask in self.masks[-2:])


net = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 1)).cuda().eval()
areas = {}
for number in range(60):
    study = Study(f"patient-{number}")
    for _ in ("axial", "coronal"):
        study.segment(net, torch.randn(1, 1, 256, 256, device="cuda"))
    areas[study.patient] = study.lesion_area()
