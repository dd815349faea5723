"""A Trainer subclass keeps each step's logits for a training accuracy, and never clears them."""
# keeper: seen container

import os
import tempfile

import torch
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments, set_seed

os.environ["CUDA_VISIBLE_DEVICES"] = "0"


class AccuracyTrainer(Trainer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.seen = []

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)  # guilty
        self.seen.append((outputs.logits.detach(), inputs["labels"].cpu()))
        return (outputs.loss, outputs) if return_outputs else outputs.loss

    def log(self, logs, start_time=None):
        hits = [logits.argmax(-1).cpu() == labels for logits, labels in self.seen[-20:]]
        super().log({**logs, "accuracy": torch.cat(hits).float().mean().item()}, start_time)


def main():
    set_seed(0)
    config = BertConfig(
        vocab_size=2000, hidden_size=128, num_hidden_layers=2, num_attention_heads=4
    )
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(2000, (256, 64))]
    with tempfile.TemporaryDirectory() as folder:
        args = TrainingArguments(
            folder, max_steps=80, logging_steps=20, save_strategy="no", report_to="none"
        )
        AccuracyTrainer(BertForMaskedLM(config), args, train_dataset=texts).train()


if __name__ == "__main__":
    main()
