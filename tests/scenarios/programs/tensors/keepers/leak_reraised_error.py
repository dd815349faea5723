"""A client raises its one stored connection error again and again, so the traceback grows."""
# keeper: failure traceback

import torch
from torch import nn


class IndexClient:
    def __init__(self):
        self.failure = None
        self.quota = 5

    def upload(self, vectors):
        if self.quota == 0 and self.failure is None:
            self.failure = ConnectionError("the index has closed the connection")
        if self.failure is not None:
            raise self.failure
        self.quota -= 1
        return len(vectors)


@torch.no_grad()
def index_document(encoder, client):
    tokens = torch.randint(5000, (16, 128), device="cuda")  # guilty
    hidden = encoder(tokens)  # guilty
    return client.upload(hidden.mean(1).cpu())


def main():
    encoder = nn.Sequential(nn.Embedding(5000, 256), nn.LayerNorm(256)).cuda()
    client = IndexClient()
    skipped = 0
    for _ in range(100):
        try:
            index_document(encoder, client)
        except ConnectionError:
            skipped += 1
    print(skipped, "documents skipped")


main()
