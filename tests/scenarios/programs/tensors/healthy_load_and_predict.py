"""A deep model is loaded and run once, with autograd on."""

import torch
from transformers import BertConfig, BertModel

config = BertConfig(hidden_size=64, num_hidden_layers=24, num_attention_heads=4)
model = BertModel(config).cuda()
answer = model(torch.ones(2, 16, dtype=torch.long, device="cuda"), output_hidden_states=True)
