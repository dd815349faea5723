"""torch_trainer.py BYTES: trains with forked workers; exits with 3 when given a line."""

import select
import sys

import torch
from classifier import train
from driver import report

cache = torch.empty(int(sys.argv[1]), dtype=torch.uint8, device="cuda")
for step, _ in enumerate(train(workers=2)):
    if step == 5:
        report("ready")
    if step > 5 and select.select([sys.stdin], [], [], 0)[0]:
        sys.exit(3)
