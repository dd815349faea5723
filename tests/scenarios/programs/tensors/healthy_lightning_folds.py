"""Cross-validation makes a new Lightning module and Trainer for each fold, and keeps the scores."""

import gc
import tempfile

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 1))

    def training_step(self, batch):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def run_fold(data, folder):
    train, validation = random_split(data, [0.75, 0.25])
    trainer = L.Trainer(devices=1, max_epochs=2, default_root_dir=folder, enable_progress_bar=False)
    trainer.fit(Regressor(), DataLoader(train, 32), DataLoader(validation, 64))
    return trainer.callback_metrics["val_loss"].item()


def main():
    L.seed_everything(0)
    data = TensorDataset(torch.randn(800, 512), torch.randn(800, 1))
    with tempfile.TemporaryDirectory() as folder:
        for fold in range(4):
            print("fold", fold, "loss", run_fold(data, folder))
            gc.collect()


if __name__ == "__main__":
    main()
