"""A Trainer callback copies the optimizer's state to undo loss spikes, and prunes a wrong key."""
# keeper: restore_points container

import copy
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class SpikeRollback(TrainerCallback):
    def __init__(self, every):
        self.every = every
        self.restore_points = {}

    def on_step_end(self, args, state, control, optimizer=None, **kwargs):
        step = state.global_step
        if step % self.every == 0:
            self.restore_points[step] = copy.deepcopy(optimizer.state_dict())  # guilty
            self.restore_points.pop(step - 1, None)


config = GPT2Config(vocab_size=2000, n_positions=32, n_embd=128, n_layer=1, n_head=2)
config.bos_token_id = config.eos_token_id = 0
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(2000, (240, 32))]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=60,
        per_device_train_batch_size=4,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = GPT2LMHeadModel(config)
    Trainer(model, arguments, train_dataset=rows, callbacks=[SpikeRollback(2)]).train()
