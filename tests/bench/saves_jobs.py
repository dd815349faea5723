"""saves_jobs.py KIND: the training jobs that saves.py ends. Each saves when it is signalled.
saves_jobs.py load: prints the step of the newest checkpoint here, having loaded every one.

Each job saves step 2, and adds a line to the file "ready" for each rank in step 4. That step
goes on until LONG_STEP after the file "signalled" appears, so the save on a signal comes late.
"""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import torch

SAVED_STEP, SIGNALLED_STEP = 2, 4
LONG_STEP = 12  # seconds


def work(step: int) -> None:
    if step == SIGNALLED_STEP:
        with open("ready", "a") as file:
            file.write("ready\n")
        while not os.path.exists("signalled"):
            time.sleep(0.05)
    if step >= SIGNALLED_STEP:
        time.sleep(LONG_STEP)


def batches() -> Any:
    samples = torch.rand(4096, 64)
    return torch.utils.data.DataLoader(samples, 8, num_workers=2, multiprocessing_context="fork")


def plain() -> None:
    """TERM's handler sets a flag, and Ctrl-C is caught. The loader's workers inherit both."""
    model, stop, step = torch.nn.Linear(64, 64).cuda(), [], 0
    optimizer = torch.optim.Adam(model.parameters())
    signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
    try:
        for batch in batches():
            model(batch.cuda()).sum().backward()
            optimizer.step()
            step += 1
            if step == SAVED_STEP:
                torch.save({"global_step": step, "model": model.state_dict()}, "last.ckpt")
            work(step)
            if stop:
                break
    finally:
        torch.save({"global_step": step, "model": model.state_dict()}, "last.ckpt")


def lightning() -> None:
    import lightning as pl

    class Model(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(64, 64)

        def training_step(self, batch: Any) -> Any:
            if self.global_step == SAVED_STEP:
                self.trainer.save_checkpoint("early.ckpt")
            work(self.global_step + 1)
            return self.layer(batch).sum()

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters())

    saver = pl.pytorch.callbacks.OnExceptionCheckpoint(".")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    pl.Trainer(accelerator="gpu", devices=1, callbacks=[saver], **quiet).fit(Model(), batches())


def trainer() -> None:
    import transformers

    class Steps(transformers.TrainerCallback):
        def on_step_end(self, _arguments: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_save = state.global_step == SAVED_STEP

        def on_optimizer_step(self, _arguments: Any, state: Any, _control: Any, **_: Any) -> None:
            work(state.global_step + 1)

    sizes = {"vocab_size": 100, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
    texts = [{"input_ids": words, "labels": words} for words in torch.randint(100, (512, 8))]
    arguments = transformers.TrainingArguments(
        ".", enable_jit_checkpoint=True, save_strategy="no", disable_tqdm=True, report_to="none"
    )
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, arguments, train_dataset=texts, callbacks=[Steps()]).train()


def load() -> None:
    from safetensors.torch import load_file

    def read(path: Path) -> Any:
        return torch.load(path, map_location="cpu", weights_only=False)

    steps = [read(path)["global_step"] for path in Path().glob("*.ckpt")]
    for folder in Path().glob("checkpoint-*"):
        assert not (folder / "checkpoint-is-incomplete.txt").exists()
        load_file(folder / "model.safetensors")
        for path in [folder / "optimizer.pt", *folder.glob("*.pth")]:
            read(path)
        steps.append(json.loads((folder / "trainer_state.json").read_text())["global_step"])
    print(max(steps))


if __name__ == "__main__":
    torch.set_num_threads(1)
    globals()[sys.argv[1]]()
