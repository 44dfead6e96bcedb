"""What every peer gets: the model, and the tokens that tare cuts from the same text."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def load_model(source: str) -> Any:
    """In F32 on a processor without BF16 products, where PyTorch's emulation of them is eight times as slow."""
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return AutoModelForCausalLM.from_pretrained(source, dtype="auto" if has_bf16 else torch.float32)


def first_windows(source: str, text: str, samples: int, length: int) -> tuple[Any, torch.Tensor]:
    """The source's tokenizer, and ids of [samples, length]."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = tokenizer(Path(text).read_text(encoding="utf-8"), add_special_tokens=False, verbose=False).input_ids
    return tokenizer, torch.tensor(ids[: samples * length]).view(samples, length)
