"""A small PyTorch classifier and its DataLoader."""

from __future__ import annotations

from typing import Any, Iterator

import torch


def make_model() -> Any:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 2))


class Samples:
    """Features, a label and a caption.

    Captions cross the workers' pipe by value and fill it. So once the trainer is dead a worker
    waits for ever to send its last batch, where with tensors alone it would leave after 5 seconds.
    """

    def __len__(self) -> int:
        return 1 << 22

    def __getitem__(self, index: int) -> tuple[Any, int, str]:
        features = torch.randn(64, generator=torch.Generator().manual_seed(index))
        return features, int(features.sum() > 0), f"sample {index} " * 200


def train(workers: int) -> Iterator[float]:
    """Yields each step's loss."""
    torch.set_num_threads(1)
    model = make_model().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    loader = torch.utils.data.DataLoader(
        Samples(), 64, num_workers=workers, multiprocessing_context="fork" if workers else None
    )
    for features, labels, _ in loader:
        loss = torch.nn.functional.cross_entropy(model(features.cuda()), labels.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
