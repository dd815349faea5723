"""Streams decoding steps to asyncio clients, a few of which hang up early."""
# keeper: in_flight container

import asyncio
import random

import torch
from transformers import DynamicCache, LlamaConfig, LlamaModel

random.seed(8)
torch.manual_seed(8)
config = LlamaConfig(
    vocab_size=500,
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=1,
    num_attention_heads=4,
)
model = LlamaModel(config).cuda().eval().requires_grad_(False)
in_flight = {}


async def stream(request, length):
    cache = in_flight[request] = DynamicCache()
    for width in (length, 1, 1, 1):
        ids = torch.randint(500, (1, width)).cuda()
        output = model(ids, past_key_values=cache, use_cache=True)  # guilty
        yield output.last_hidden_state[:, -1].cpu()
    del in_flight[request]


async def client(request):
    hangs_up = random.random() < 0.15
    async for _ in stream(request, random.randint(100, 300)):
        if hangs_up:
            break


async def serve():
    for first in range(0, 120, 4):
        await asyncio.gather(*(client(first + i) for i in range(4)))


asyncio.run(serve())
