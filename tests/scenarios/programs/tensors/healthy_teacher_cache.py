"""Distillation caches the teacher's logits on the GPU in the first epoch, and reuses them."""

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel, set_seed


def build(layers):
    config = GPT2Config(vocab_size=2000, n_embd=128, n_layer=layers, n_head=4)
    return GPT2LMHeadModel(config).cuda()


def main():
    set_seed(0)
    teacher, student = build(4).eval(), build(1)
    optimizer = torch.optim.AdamW(student.parameters())
    batches = torch.randint(2000, (30, 8, 64))
    targets = {}
    for epoch in range(4):
        for index in torch.randperm(len(batches)).tolist():
            tokens = batches[index].cuda()
            if index not in targets:
                with torch.no_grad():
                    targets[index] = teacher(tokens).logits.softmax(-1)
            guesses = student(tokens).logits.log_softmax(-1)
            loss = nn.functional.kl_div(guesses, targets[index], reduction="batchmean")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print("epoch", epoch, "loss", loss.item())


if __name__ == "__main__":
    main()
