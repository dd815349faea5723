"""PyTorch's CUDA build on the simulated driver, with and without the shim."""

import statistics

from lab import TORCH_PYTHON
from measure import Row, output_of

ROUNDS = 15
JOB = """
    import time
    started = time.perf_counter()
    import torch
    imported = time.perf_counter()
    model = torch.nn.Linear(1024, 1024).cuda()
    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 4096
        def __getitem__(self, index):
            return torch.rand(3, 128, 128)
    ready = time.perf_counter()
    for batch in torch.utils.data.DataLoader(Images(), batch_size=64, num_workers=2):
        batch.cuda()
    print(imported - started, time.perf_counter() - ready)
"""


def rows(lab):
    argv = [TORCH_PYTHON, lab.script(JOB)[1]]
    runs = {False: [], True: []}
    for turn in range(ROUNDS):
        for shim in (turn % 2 == 0, turn % 2 == 1):
            runs[shim].append(
                [float(s) for s in output_of(lab, argv, shim=shim, frameworks=True).split()]
            )
    for index, what in enumerate(("`import torch`", "A DataLoader epoch with 2 workers")):
        ratios = [ours[index] / plain[index] for ours, plain in zip(runs[True], runs[False])]
        low, middle, high = statistics.quantiles(ratios)
        seconds = statistics.median(run[index] for run in runs[False])
        yield Row(what, middle, 1.01, f"of {seconds:.2f} s; quartiles {low:.3f} and {high:.3f}")
