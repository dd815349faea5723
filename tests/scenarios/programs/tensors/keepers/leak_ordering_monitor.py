"""A Lightning callback updates a rank correlation at every batch, and never resets the metric."""
# keeper: spearman metric

import lightning
import torch
from torch import nn
from torchmetrics.regression import SpearmanCorrCoef


class DepthModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1))

    def training_step(self, batch, index):
        images, depth = batch
        guess = self.net(images)
        return {"loss": nn.functional.l1_loss(guess, depth), "guess": guess.detach()}

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class OrderingMonitor(lightning.Callback):
    def on_fit_start(self, trainer, module):
        self.spearman = SpearmanCorrCoef().to(module.device)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        guess = outputs["guess"].clamp(0.1, 10).flatten()  # guilty
        truth = batch[1].clamp(0.1, 10).flatten()  # guilty
        self.spearman.update(guess, truth)


scenes = torch.utils.data.TensorDataset(torch.rand(160, 3, 128, 128), torch.rand(160, 1, 128, 128))
trainer = lightning.Trainer(
    accelerator="gpu", devices=1, max_epochs=5, barebones=True, callbacks=[OrderingMonitor()]
)
trainer.fit(DepthModel(), torch.utils.data.DataLoader(scenes, batch_size=8))
