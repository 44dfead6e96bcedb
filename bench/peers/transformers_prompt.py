"""FOLDER TOKENS DTYPE: prints the seconds that transformers takes from a prompt's ids to its last token's logits."""

import sys

import torch
from best_time import best_seconds
from transformers import AutoModelForCausalLM

folder, tokens, dtype = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
ids = torch.arange(int(tokens))[None]
with torch.inference_mode():
    print(best_seconds(5, lambda: model(ids, use_cache=False, logits_to_keep=1)))
