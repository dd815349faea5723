"""A server keeps the exception of each failed request, and with it the frames and their tensors."""
# keeper: failures traceback

import random

import torch
from transformers import DistilBertConfig, DistilBertModel


@torch.inference_mode()
def embed(model, request):
    tokens = torch.tensor(request["tokens"], device="cuda")  # guilty
    hidden = model(tokens).last_hidden_state  # guilty
    if request["pooling"] not in ("mean", "first"):
        raise ValueError(f"unknown pooling {request['pooling']}")
    return (hidden.mean(1) if request["pooling"] == "mean" else hidden[:, 0]).cpu()


def main():
    random.seed(0)
    torch.manual_seed(0)
    config = DistilBertConfig(vocab_size=2000, dim=384, n_layers=2, hidden_dim=768)
    model = DistilBertModel(config).cuda().eval()
    failures = []
    for number in range(200):
        tokens = torch.randint(2000, (8, random.randint(32, 256))).tolist()
        pooling = random.choices(["mean", "first", "max"], [6, 3, 1])[0]
        try:
            embed(model, {"tokens": tokens, "pooling": pooling})
        except ValueError as error:
            failures.append((number, error))
    print(len(failures), "requests failed")


if __name__ == "__main__":
    main()
