"""A language model with mixed precision, DataLoader workers and pinned memory."""

import torch
from torch import nn

WORDS, WIDTH = 1000, 128


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, words):
        mask = nn.Transformer.generate_square_subsequent_mask(words.shape[1], words.device)
        return self.head(self.encoder(self.embed(words), mask, is_causal=True))


model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler()
texts = torch.randint(WORDS, (128, 65))
loader = torch.utils.data.DataLoader(texts, 16, shuffle=True, num_workers=2, pin_memory=True)
for _epoch in range(2):
    for batch in loader:
        batch = batch.cuda(non_blocking=True)
        with torch.autocast("cuda", torch.float16):
            scores = model(batch[:, :-1])
            loss = nn.functional.cross_entropy(scores.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    print("loss", loss.item())
print("reserved", torch.cuda.memory_reserved())
