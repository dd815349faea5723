"""Makes and drops tensors at random, from a fixed seed. same_tensors.py runs it."""

import random
import threading

import torch
from torch.utils.checkpoint import checkpoint

compare = globals()["compare"]
chance = random.Random(12)
kept = []
side = torch.cuda.Stream()


def size():
    return int(2 ** chance.uniform(0, 22))


def make():
    kept.append(torch.empty(size(), device="cuda"))


def make_deep(depth=None):
    depth = chance.randrange(40) if depth is None else depth
    return make_deep(depth - 1) if depth else make()


def make_on_a_thread():
    thread = threading.Thread(target=make)
    thread.start()
    thread.join()


def make_for_two_streams():
    with torch.cuda.stream(side):
        make()
    kept[-1].record_stream(torch.cuda.current_stream())


def keep_a_view():
    kept.append(torch.ones(size() + 1, device="cuda")[1:])


def keep_a_graph():
    kept.append(torch.ones(size(), device="cuda", requires_grad=True).exp().sin())


def keep_a_gradient():
    leaf = torch.ones(size(), device="cuda", requires_grad=True)
    out = checkpoint(torch.tanh, leaf, use_reentrant=chance.random() < 0.5)
    out.register_hook(lambda slope: kept.append(slope * 2))
    out.backward(leaf.detach())
    kept.append(leaf.grad)


def resize():
    make()
    kept[-1].resize_(size())


def drop():
    for _ in range(min(len(kept), chance.randrange(12))):
        kept.pop(chance.randrange(len(kept)))


def empty_the_cache():
    torch.cuda.empty_cache()
    make()


makers = [make, make_deep, make_on_a_thread, make_for_two_streams, keep_a_view, keep_a_graph]
for turn in range(1500):
    chance.choice([*makers, keep_a_gradient, resize, drop, drop, empty_the_cache])()
    if turn % 50 == 49:
        torch.cuda.synchronize()
        make()
        compare()
