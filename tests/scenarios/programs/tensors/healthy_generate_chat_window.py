"""A chat's history grows with each turn of generate(), until it is cut to the last 384 tokens."""

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from transformers import GPT2Config, GPT2LMHeadModel, set_seed

WINDOW = 384


def main():
    set_seed(0)
    config = GPT2Config(vocab_size=2000, n_embd=512, n_layer=2, n_head=8, eos_token_id=None)
    model = GPT2LMHeadModel(config).cuda().eval()
    # As with a device map: the tokens stay on the host, and the model fetches them.
    add_hook_to_module(model, AlignDevicesHook("cuda"))
    history = torch.randint(2000, (1, 8))
    for _ in range(30):
        history = torch.cat([history, torch.randint(2000, (1, 16))], 1)[:, -WINDOW:]
        output = model.generate(history, max_new_tokens=12, return_dict_in_generate=True)
        history = output.sequences
    print(history.shape[1], "tokens in the window")


if __name__ == "__main__":
    main()
