"""A server that files the error of each request that fails."""

from __future__ import annotations

import torch

denoiser = torch.nn.Linear(2048, 2048, device="cuda").requires_grad_(False)
failures: dict[int, Exception] = {}


def generate(request: int) -> torch.Tensor:
    latents = torch.randn(8192, 2048, device="cuda")
    if request % 12 == 5:
        raise ValueError("this size cannot be decoded")
    return (latents - denoiser(latents))[0].cpu()


for request in range(100):
    try:
        generate(request)
    except ValueError as error:
        failures[request] = error
