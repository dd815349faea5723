"""A speech server starts a keep-alive task for each call, and does not cancel it at hang-up."""
# keeper: call task

import asyncio
from dataclasses import dataclass

import torch

vocoder = torch.nn.ConvTranspose1d(80, 2, 256, stride=256).cuda().requires_grad_(False)


@dataclass
class Call:
    audio: object = None
    pings: int = 0


async def keep_alive(call):
    while True:
        await asyncio.sleep(15)
        call.pings += 1


async def answer(frames):
    current = Call()
    pinger = asyncio.create_task(keep_alive(current))
    mel = torch.randn(1, 80, frames, device="cuda")
    current.audio = vocoder(mel).tanh()  # guilty
    await asyncio.sleep(0)
    return current.audio.cpu(), pinger.done()


async def serve():
    for number in range(100):
        await answer(700 + 20 * (number % 5))


asyncio.run(serve())
