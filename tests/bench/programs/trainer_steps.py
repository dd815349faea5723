"""Trains GPT-2 under Trainer for argv's number of steps. With "leaks" after that, a hook leaks."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(n_embd=192, vocab_size=4096, use_cache=False))
kept = []
if sys.argv[2] == "leaks":
    model.transformer.ln_f.register_forward_hook(lambda *call: kept.append(call[2].detach()))
texts = [{"input_ids": words, "labels": words} for words in torch.randint(1000, (4096, 32))]
arguments = TrainingArguments(
    ".", max_steps=int(sys.argv[1]), save_strategy="no", disable_tqdm=True
)
Trainer(model, arguments, train_dataset=texts).train()
