"""A ViT under Trainer keeps each class token, a view that holds the whole hidden state."""
# keeper: class_tokens view

import os
import tempfile

import torch
from torch import nn
from transformers import Trainer, TrainingArguments, ViTConfig, ViTModel, set_seed

os.environ["CUDA_VISIBLE_DEVICES"] = "0"


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        config = ViTConfig(hidden_size=192, num_hidden_layers=2, image_size=96, patch_size=8)
        self.backbone = ViTModel(config, add_pooling_layer=False)
        self.head = nn.Linear(192, 10)
        self.class_tokens = []

    def forward(self, pixel_values, labels):
        token = self.backbone(pixel_values).last_hidden_state[:, 0]  # guilty
        self.class_tokens.append(token.detach())
        return {"loss": nn.functional.cross_entropy(self.head(token), labels)}


set_seed(0)
images = [{"pixel_values": torch.rand(3, 96, 96), "labels": n % 10} for n in range(160)]
with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(folder, max_steps=60, save_strategy="no", report_to="none")
    Trainer(Classifier(), args, train_dataset=images).train()
