"""Checkpointed blocks train with an EMA, and the last three epochs' weights stay on the GPU."""

import collections
import copy

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.checkpoint import checkpoint_sequential


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler()
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99))
    recent = collections.deque(maxlen=3)
    for _ in range(10):
        for batch in torch.randn(12, 128, 512):
            batch = batch.cuda()
            with torch.autocast("cuda", torch.float16):
                output = checkpoint_sequential(model, 2, batch, use_reentrant=False)
                loss = nn.functional.mse_loss(output, batch)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            ema.update_parameters(model)
        recent.append(copy.deepcopy(ema.module.state_dict()))
    return {name: sum(state[name] for state in recent) / len(recent) for name in recent[0]}


@torch.no_grad()
def evaluate(model):
    errors = [(model(batch) - batch).square().mean(1) for batch in torch.randn(40, 128, 512).cuda()]
    return torch.cat(errors).mean().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 512), nn.GELU()) for _ in range(4)]
    model = nn.Sequential(*blocks).cuda()
    model.load_state_dict(train(model))
    print("test error", evaluate(model))
