"""A Lightning callback gathers an epoch's training outputs, and clears them when the epoch ends."""

import tempfile

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 4000))

    def training_step(self, batch):
        logits = self.net(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1])
        self.log("train_loss", loss, on_step=True, on_epoch=True)
        return {"loss": loss, "logits": logits.detach()}

    def validation_step(self, batch):
        self.log("val_loss", nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class Confidence(L.Callback):
    def __init__(self):
        self.logits = []

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.logits.append(outputs["logits"])

    def on_train_epoch_end(self, trainer, module):
        module.log("confidence", torch.cat(self.logits).softmax(1).amax(1).mean())
        self.logits.clear()


L.seed_everything(0)
data = TensorDataset(torch.randn(2560, 128), torch.randint(4000, (2560,)))
with tempfile.TemporaryDirectory() as folder:
    trainer = L.Trainer(devices=1, max_epochs=4, callbacks=Confidence(), default_root_dir=folder)
    trainer.fit(Classifier(), DataLoader(data, 64, shuffle=True), DataLoader(data, 512))
