"""Writes seeded random BF16 weights: `matrix FILE ROWS COLUMNS`, or `model FOLDER CONFIG`."""

import sys

import torch
from safetensors.torch import save_file

kind, out, *rest = sys.argv[1:]
torch.manual_seed(0)
if kind == "matrix":
    save_file({"weight": (0.02 * torch.randn(*map(int, rest))).bfloat16()}, out)
else:
    from transformers import AutoConfig, AutoModelForCausalLM

    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(rest[0]), dtype=torch.bfloat16).save_pretrained(out)
