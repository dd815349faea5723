"""Fits a denoiser with Lightning and logs the latest validation residual each epoch."""
# keeper: residuals container

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader


class Denoiser(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 3, 1))
        self.residuals = []

    def training_step(self, batch, index):
        return nn.functional.mse_loss(self.net(batch + torch.randn_like(batch)), batch)

    def validation_step(self, batch, index):
        restored = self.net(batch + torch.randn_like(batch))
        self.residuals.append(restored - batch)  # guilty

    def on_validation_epoch_end(self):
        self.log("residual", self.residuals[-1].abs().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


L.seed_everything(5)
trainer = L.Trainer(
    accelerator="gpu",
    devices=1,
    max_epochs=9,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
train = DataLoader(torch.rand(192, 3, 64, 64), batch_size=16)
valid = DataLoader(torch.rand(64, 3, 64, 64), batch_size=16)
trainer.fit(Denoiser(), train, valid)
