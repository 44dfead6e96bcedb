"""FOLDER PROMPT_TOKENS NEW_TOKENS: prints the seconds per token of transformers in BF16, after the first."""

import sys
import time

import torch
from transformers import AutoModelForCausalLM

folder, prompt_tokens, new_tokens = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
with torch.inference_mode():
    output = model(torch.arange(int(prompt_tokens))[None], logits_to_keep=1)
    start = time.perf_counter()
    for _ in range(int(new_tokens) - 1):
        output = model(output.logits.argmax(-1), past_key_values=output.past_key_values)
print((time.perf_counter() - start) / (int(new_tokens) - 1))
