"""A speech synthesiser holds its asyncio tasks in a set, and never discards the finished ones."""
# keeper: in_flight container

import asyncio

import torch
from torch import nn


class Synthesiser:
    def __init__(self):
        self.vocoder = nn.ConvTranspose1d(80, 1, 256, 256).cuda().eval()
        self.slots = asyncio.Semaphore(2)
        self.in_flight = set()

    async def render(self, frames):
        async with self.slots:
            await asyncio.sleep(0)
            with torch.inference_mode():
                mel = torch.randn(1, 80, frames, device="cuda")
                return self.vocoder(mel).tanh()  # guilty

    async def speak(self, frames):
        task = asyncio.create_task(self.render(frames))
        self.in_flight.add(task)
        audio = await asyncio.shield(task)
        return (audio * 32767).short().cpu().numpy().tobytes()

    async def shut_down(self):
        await asyncio.gather(*self.in_flight)


async def main():
    service, sent = Synthesiser(), 0
    for turn in range(60):
        replies = await asyncio.gather(service.speak(900 + turn % 7 * 50), service.speak(600))
        sent += sum(map(len, replies))
    await service.shut_down()
    print("sent", sent, "bytes")


asyncio.run(main())
