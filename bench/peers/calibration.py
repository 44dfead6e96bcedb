"""The calibration tokens that every peer gets: those that tare cuts from the same text."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer


def first_windows(source: str, text: str, samples: int, length: int) -> tuple[Any, torch.Tensor]:
    """The source's tokenizer, and ids of [samples, length]."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = tokenizer(Path(text).read_text(encoding="utf-8"), add_special_tokens=False, verbose=False).input_ids
    return tokenizer, torch.tensor(ids[: samples * length]).view(samples, length)
