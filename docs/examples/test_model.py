"""For pytest --cudaclean: the second test leaves a tensor behind."""

from __future__ import annotations

import torch

cache: list[torch.Tensor] = []


def test_tidy() -> None:
    assert torch.ones(1024, 1024, device="cuda").is_cuda


def test_leaky() -> None:
    cache.append(torch.ones(1024, 1024, device="cuda"))
    assert cache[-1].is_cuda
