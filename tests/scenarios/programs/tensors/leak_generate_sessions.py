"""A chat server keeps each conversation's KV cache from generate(), and never expires one."""
# keeper: conversations container

import random

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from transformers import LlamaConfig, LlamaForCausalLM, set_seed


class ChatServer:
    def __init__(self):
        config = LlamaConfig(
            vocab_size=2000,
            hidden_size=512,
            intermediate_size=1024,
            num_hidden_layers=2,
            num_attention_heads=8,
            eos_token_id=None,
        )
        self.model = LlamaForCausalLM(config).cuda().eval()
        # As with a device map: the tokens stay on the host, and the model fetches them.
        add_hook_to_module(self.model, AlignDevicesHook("cuda"))
        self.conversations = {}

    def reply(self, user, prompt):
        options = {"max_new_tokens": 12, "return_dict_in_generate": True}
        output = self.model.generate(prompt, **options)  # guilty
        self.conversations[user] = output.past_key_values
        return output.sequences[0, prompt.shape[1] :].tolist()


def main():
    set_seed(0)
    server = ChatServer()
    for user in range(30):
        prompt = torch.randint(3, 2000, (1, random.randint(50, 300)))
        print(user, len(server.reply(f"user-{user}", prompt)), "tokens")


if __name__ == "__main__":
    main()
