"""Works in the way that argv names until its input ends, and checks each round of that work.

With "torch" after that it uses real tensors. The garbage collector is off, so a tensor that a
search left in a cycle would stay.
"""

import asyncio
import gc
import os
import select
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

if "torch" in sys.argv:
    import torch

    def make():
        return torch.ones(256, device="cuda", requires_grad=True) * 2

    def count_live():
        return torch.cuda.memory_allocated()
else:
    from keepers.arrays import Array as make
    from keepers.arrays import live

    def count_live():
        return len(live)


class Guarded:
    """Any way of looking at it but the right one ends the job."""

    def __getattribute__(self, name):
        os._exit(7)

    __iter__ = __len__ = __bool__ = __repr__ = __eq__ = __getattribute__


def work(seed):
    guarded, names = Guarded(), locals()  # noqa: F841
    rows = {number: [make(), number * seed] for number in range(20)}
    try:
        raise ValueError(rows[3][1])
    except ValueError as error:
        total = error.args[0] + sum(row[1] for row in rows.values())
    return total + ("seed" in names)


def in_threads():
    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(work, range(8)))


def in_tasks():
    async def stream(seed):
        held = make()  # noqa: F841
        await asyncio.sleep(0.001)
        yield work(seed)

    async def task(seed):
        return sum([value async for value in stream(seed)])

    async def every():
        return sum(await asyncio.gather(*map(task, range(8))))

    return asyncio.run(every())


def in_forks():
    total = sum(map(work, range(8)))
    child = os.fork()
    if child == 0:
        thread = threading.Thread(target=sum, args=[range(1000)])
        thread.start(), thread.join()
        os._exit(0 if sys.getswitchinterval() < 0.1 else 1)
    return total + os.waitpid(child, 0)[1]


def compiled():
    for rows in (8, 16):
        model(torch.ones(rows, 64, device="cuda")).sum().backward()
    for _ in range(20):  # PyTorch lets go of the GIL in the middle of freeing each
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
        model.zero_grad()
    return sum(map(work, range(8))) + compilations[0]


def counting_compiler(graph, inputs):
    from torch._dynamo.backends.debugging import aot_eager

    compilations[0] += 1
    return aot_eager(graph, inputs)


kept = [make() for _ in range(5)]
if sys.argv[1] == "compiled":
    compilations = [0]
    layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).cuda()
    model = torch.compile(layers, backend=counting_compiler)
one_round = globals()[sys.argv[1]]
print("started", flush=True)
one_round()
gc.collect()
gc.disable()
first = one_round(), count_live()
while not select.select([sys.stdin], [], [], 0.002)[0]:
    latest = one_round(), count_live()
    assert latest == first, (latest, first)
print(first, gc.isenabled(), sys.getswitchinterval())
