"""transformers' Trainer, whose sixth batch is too long for 4 GiB."""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


class Texts(torch.utils.data.IterableDataset):
    def __iter__(self):
        for length in [128] * 80 + [1024] * 16:
            words = torch.randint(1000, (length,))
            yield {"input_ids": words, "labels": words}


model = GPT2LMHeadModel(GPT2Config(n_layer=3, vocab_size=16384, use_cache=False))
arguments = TrainingArguments(
    tempfile.mkdtemp(dir="."), per_device_train_batch_size=16, max_steps=6, disable_tqdm=True
)
Trainer(model, arguments, train_dataset=Texts()).train()  # trains
