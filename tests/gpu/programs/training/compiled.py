"""A model under torch.compile, whose kernels Triton builds in forked workers."""

import os
import tempfile

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "2"
cache = tempfile.TemporaryDirectory()  # with a warm one, nothing is compiled
os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache.name

import torch  # noqa: E402
from torch import nn  # noqa: E402

layers = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.LayerNorm(512), nn.Linear(512, 256))
model = torch.compile(layers.cuda())
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(5):
    batch = torch.randn(64, 256, device="cuda")
    loss = nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("loss", loss.item())
print("reserved", torch.cuda.memory_reserved())
