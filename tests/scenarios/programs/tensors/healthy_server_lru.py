"""A server's worker thread caches the feature maps of the 32 images that it saw last."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import torch
import torchvision

torch.manual_seed(0)
backbone = torchvision.models.squeezenet1_1().features.cuda().eval()
decoder = torch.nn.Conv2d(512, 21, 1).cuda()


@functools.lru_cache(maxsize=32)
def encode(image_id):
    image = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(image_id))
    return backbone(image.cuda())


@torch.inference_mode()
def handle(image_id):
    return decoder(encode(image_id)).argmax(1).cpu()


def main():
    random.seed(0)
    requests = [random.randrange(n + 1) if random.random() < 0.3 else n for n in range(200)]
    with ThreadPoolExecutor(max_workers=1) as pool:
        masks = list(pool.map(handle, requests))
    print(len(masks), "requests,", encode.cache_info())


if __name__ == "__main__":
    main()
