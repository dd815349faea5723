"""A torchmetrics metric that stores its inputs is computed by hand in Lightning, never reset."""
# keeper: similarity metric

import tempfile

import lightning as L
import torch
from torch import nn
from torchmetrics.regression import CosineSimilarity


class Student(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1024))
        self.teacher = nn.Linear(256, 1024).requires_grad_(False)
        self.similarity = CosineSimilarity("mean")

    def training_step(self, batch):
        guess = self.net(batch)  # guilty
        target = self.teacher(batch)  # guilty
        self.similarity.update(guess.detach(), target)
        return nn.functional.mse_loss(guess, target)

    def on_train_epoch_end(self):
        self.log("similarity", self.similarity.compute())

    def configure_optimizers(self):
        return torch.optim.Adam(self.net.parameters())


def main():
    L.seed_everything(0)
    loader = torch.utils.data.DataLoader(torch.randn(1920, 256), 64, shuffle=True)
    with tempfile.TemporaryDirectory() as folder:
        L.Trainer(devices=1, max_epochs=5, default_root_dir=folder).fit(Student(), loader)


if __name__ == "__main__":
    main()
