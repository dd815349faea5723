"""A cache of padding masks is keyed by a tensor, which hashes by identity, so it never hits."""
# keeper: attention_mask cache

import functools
import random

import torch
from torch import nn

HEADS = 4


@functools.lru_cache(maxsize=None)
def attention_mask(lengths, width):
    padding = torch.arange(width, device="cuda") >= lengths.cuda()[:, None]
    return padding[:, None].expand(-1, width, -1).repeat_interleave(HEADS, dim=0)  # guilty


def main():
    random.seed(0)
    torch.manual_seed(0)
    embed = nn.Embedding(5000, 256).cuda()
    encoder = nn.TransformerEncoderLayer(256, HEADS, 1024, batch_first=True).cuda()
    head = nn.Linear(256, 9).cuda()
    optimizer = torch.optim.AdamW(nn.ModuleList([embed, encoder, head]).parameters())
    for step in range(120):
        width = random.randint(32, 160)
        lengths = torch.randint(8, width + 1, (16,))
        tokens, tags = torch.randint(5000, (16, width)), torch.randint(9, (16, width))
        hidden = encoder(embed(tokens.cuda()), attention_mask(lengths, width))
        loss = nn.functional.cross_entropy(head(hidden).transpose(1, 2), tags.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 30 == 0:
            print(step, loss.item())


if __name__ == "__main__":
    main()
