"""transformers' Trainer on a small GPT-2, with evaluation and a checkpoint."""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(
    vocab_size=1000, n_embd=128, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0
)
texts = [{"input_ids": words, "labels": words} for words in torch.randint(1000, (64, 32))]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        num_train_epochs=2,
        eval_strategy="epoch",
        bf16=True,
        dataloader_num_workers=2,
        disable_tqdm=True,
        report_to="none",
    )
    Trainer(GPT2LMHeadModel(config), arguments, train_dataset=texts, eval_dataset=texts).train()
print("reserved", *map(torch.cuda.memory_reserved, range(torch.cuda.device_count())))
