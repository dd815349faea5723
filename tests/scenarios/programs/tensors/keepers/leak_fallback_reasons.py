"""A decorator falls back from a fused kernel, and files the exc_info of each refusal on itself."""
# keeper: refusals traceback

import functools
import sys

import torch


def with_fallback(slow):
    def decorate(fast):
        @functools.wraps(fast)
        def call(*args):
            try:
                return fast(*args)
            except NotImplementedError:
                call.refusals.append(sys.exc_info())
            return slow(*args)

        call.refusals = []
        return call

    return decorate


def plain_attention(x):
    return (x @ x.mT / x.shape[-1] ** 0.5).softmax(-1) @ x


@with_fallback(plain_attention)
def attention(x):
    packed = x.half()  # guilty
    if packed.shape[-2] % 64:
        raise NotImplementedError("the length must be a multiple of 64")
    return torch.nn.functional.scaled_dot_product_attention(packed, packed, packed).float()


for request in range(120):
    length = (256, 200, 320, 300, 280)[request % 5]
    tokens = torch.randn(4, 8, length, 64, device="cuda")  # guilty
    pooled = attention(tokens).mean(2).cpu()
print(len(attention.refusals), "requests took the slow path")
