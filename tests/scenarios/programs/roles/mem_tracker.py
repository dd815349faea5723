"""Prints what PyTorch's MemTracker saw at the peak of three steps of GPT-2."""

import json

import torch
from torch.distributed._tools.mem_tracker import MemTracker
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(n_layer=3, vocab_size=16384, use_cache=False)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
words = torch.randint(1000, (8, 512), device="cuda")
tracker = MemTracker()
tracker.track_external(model, optimizer, words)
with tracker:
    for _ in range(3):
        model(words, labels=words).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        tracker.reset_mod_stats()
peak = tracker.get_tracker_snapshot("peak")[torch.device("cuda", 0)]
print(json.dumps({getattr(kind, "value", kind): size for kind, size in peak.items()}))
