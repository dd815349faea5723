"""Embeds audio clips on a thread pool and notes the jobs that were malformed."""
# keeper: errors traceback

import random
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

random.seed(9)
torch.manual_seed(9)
encoder = nn.Conv1d(1, 64, 400, stride=160).cuda().requires_grad_(False)
errors = []


def embed(clip, rate):
    wave = clip.cuda()  # guilty
    frames = encoder(wave)  # guilty
    if rate != 16000:
        raise ValueError(f"unsupported sample rate {rate}")
    return frames.mean(dim=2).cpu()


with ThreadPoolExecutor(max_workers=3) as pool:
    for _ in range(50):
        rates = random.choices([16000, 44100], weights=[15, 1], k=8)
        jobs = [pool.submit(embed, torch.randn(1, 1, 96000), rate) for rate in rates]
        for job in jobs:
            if job.exception() is not None:
                errors.append(job.exception())
print(len(errors), "clips rejected")
