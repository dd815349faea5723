"""A LightningModule gathers its validation outputs, and does not clear them after the epoch."""
# keeper: validation_step_outputs container

import tempfile

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader


class Denoiser(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 3, 3, 1, 1))
        self.validation_step_outputs = []

    def training_step(self, images):
        loss = nn.functional.mse_loss(self.net(images + 0.1 * torch.randn_like(images)), images)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, images):
        restored = self.net(images + 0.1 * torch.randn_like(images))
        errors = (restored - images).abs()  # guilty
        self.validation_step_outputs.append(errors)

    def on_validation_epoch_end(self):
        self.log("val_mae", torch.stack([e.mean() for e in self.validation_step_outputs]).mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def main():
    L.seed_everything(0)
    train = DataLoader(torch.rand(240, 3, 64, 64), batch_size=16, shuffle=True)
    validation = DataLoader(torch.rand(96, 3, 64, 64), batch_size=16)
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(accelerator="gpu", devices=1, max_epochs=8, default_root_dir=folder)
        trainer.fit(Denoiser(), train, validation)


if __name__ == "__main__":
    main()
