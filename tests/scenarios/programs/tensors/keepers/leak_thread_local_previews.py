"""A worker thread notes a corner of each depth map in a request context that it never resets."""
# keeper: previews view

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

context = threading.local()
model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1)).cuda().eval()


def start_worker():
    context.previews = {}


def note(request_id, depth):
    context.previews[request_id] = depth[0, 0, :4, :4]


@torch.no_grad()
def handle(request_id):
    photos = torch.rand(2, 3, 480, 640, device="cuda")
    depth = model(photos).exp()  # guilty
    note(request_id, depth)
    return depth.mean().item()


with ThreadPoolExecutor(1, initializer=start_worker) as pool:
    for number in range(90):
        pool.submit(handle, f"request-{number}").result()
