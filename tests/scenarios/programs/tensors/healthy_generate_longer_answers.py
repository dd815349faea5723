"""generate() writes four answers, each longer than the last, and each one's cache is freed."""

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from transformers import Qwen2Config, Qwen2ForCausalLM, set_seed


def main():
    set_seed(0)
    config = Qwen2Config(
        vocab_size=2000,
        hidden_size=512,
        intermediate_size=1024,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=8,
    )
    model = Qwen2ForCausalLM(config).cuda().eval()
    # As with a device map: the tokens stay on the host, and the model fetches them.
    add_hook_to_module(model, AlignDevicesHook("cuda"))
    answers = []
    for budget in (20, 40, 80, 160):
        prompts = torch.randint(2000, (16, 24))
        mask = torch.ones_like(prompts)
        tokens = model.generate(prompts, attention_mask=mask, max_new_tokens=budget)
        answers += tokens[:, 24:].tolist()
    print(len(answers), "answers,", sum(map(len, answers)), "tokens")


if __name__ == "__main__":
    main()
