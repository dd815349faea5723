"""Lightning's Trainer on an autoencoder, with validation and a checkpoint."""

import tempfile

import lightning
import torch
from torch import nn


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 784))

    def training_step(self, batch):
        return nn.functional.mse_loss(self.layers(batch), batch)

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


loader = torch.utils.data.DataLoader(torch.rand(512, 784), 64, num_workers=2)
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        accelerator="gpu",
        devices=1,
        precision="16-mixed",
        max_epochs=2,
        default_root_dir=folder,
        enable_progress_bar=False,
    )
    trainer.fit(Autoencoder(), loader, loader)
print("reserved", torch.cuda.memory_reserved())
