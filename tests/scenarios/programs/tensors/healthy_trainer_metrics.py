"""Trainer gathers the logits of each evaluation on the GPU for compute_metrics, then frees them."""

import os
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

os.environ["CUDA_VISIBLE_DEVICES"] = "0"


def compute_metrics(prediction):
    guesses = prediction.predictions[:, :-1].argmax(-1)
    return {"accuracy": float((guesses == prediction.label_ids[:, 1:]).mean())}


def main():
    set_seed(0)
    config = GPT2Config(
        vocab_size=1000, n_embd=128, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0
    )
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, (512, 48))]
    with tempfile.TemporaryDirectory() as folder:
        args = TrainingArguments(
            folder,
            max_steps=60,
            eval_strategy="steps",
            eval_steps=20,
            save_steps=20,
            save_total_limit=1,
            bf16=True,
            report_to="none",
        )
        trainer = Trainer(
            GPT2LMHeadModel(config),
            args,
            train_dataset=texts[:320],
            eval_dataset=texts[320:],
            compute_metrics=compute_metrics,
        )
        trainer.train()
        print(trainer.evaluate())


if __name__ == "__main__":
    main()
