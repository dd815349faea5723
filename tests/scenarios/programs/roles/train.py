"""Trains under the harness that argv names. In the third step it tells what PyTorch's own objects
hold, and waits to be looked at."""

import json
import os
import sys
import tempfile
import time

import torch
from torch import distributed, nn
from torch.optim.optimizer import register_optimizer_step_post_hook


def bytes_of(tensors):
    on_gpu = [getattr(one, "_local_tensor", one) for one in tensors if one is not None]
    storages = [one.untyped_storage() for one in on_gpu if one.is_cuda]
    return sum({one.data_ptr(): one.nbytes() for one in storages}.values())


def tell_and_wait(model, optimizer):
    state = [value for one in optimizer.state.values() for value in one.values()]
    held = {
        "weights": bytes_of([*model.parameters(), *model.buffers()]),
        "gradients": bytes_of(one.grad for one in model.parameters()),
        "optimizer": bytes_of(state),
    }
    os.write(TOLD, json.dumps([os.getpid(), held]).encode() + b"\n")
    time.sleep(600)


def watch(model):
    steps = iter(range(1, 100))
    register_optimizer_step_post_hook(
        lambda optimizer, *_: next(steps) == 3 and tell_and_wait(model, optimizer)
    )
    return model


def layers():
    blocks = [nn.TransformerEncoderLayer(1024, 8, 4096, batch_first=True) for _ in range(3)]
    return nn.Sequential(*blocks)


def trainer(lora=False):
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    model = GPT2LMHeadModel(GPT2Config(n_layer=3, vocab_size=16384, use_cache=False))
    if lora:
        from peft import LoraConfig, get_peft_model

        adapters = LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
        model = get_peft_model(model.to(torch.bfloat16), adapters)
    texts = [{"input_ids": words, "labels": words} for words in torch.randint(1000, (64, 256))]
    arguments = TrainingArguments(tempfile.mkdtemp(dir="."), bf16=lora, disable_tqdm=True)
    Trainer(watch(model), arguments, train_dataset=texts).train()  # trains


def lightning():
    import lightning

    class Student(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = layers()

        def training_step(self, batch):
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    batches = torch.utils.data.DataLoader(torch.rand(32, 64, 1024), 8)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(devices=1, max_epochs=1, **quiet).fit(watch(Student()), batches)


def rank(kind):
    from torch.distributed import fsdp

    number = int(os.environ["RANK"])
    torch.cuda.set_device(number)
    store = f"file://{os.getcwd()}/store"
    distributed.init_process_group("nccl", init_method=store, rank=number, world_size=2)
    model = layers()
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model.cuda())
    elif kind == "fsdp":
        policy = fsdp.wrap.ModuleWrapPolicy({nn.TransformerEncoderLayer})
        model = fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=number)
    else:
        for part in [*model, model]:
            fsdp.fully_shard(part)
    optimizer = torch.optim.AdamW(watch(model).parameters())
    while True:
        optimizer.zero_grad()
        model(torch.rand(8, 64, 1024, device="cuda")).square().mean().backward()
        optimizer.step()


TOLD = os.dup(1)
os.dup2(2, 1)  # the harnesses print too
if sys.argv[1] in ("trainer", "lora"):
    trainer(lora=sys.argv[1] == "lora")
elif sys.argv[1] == "lightning":
    lightning()
else:
    rank(sys.argv[1])
