"""SOURCE OUT TEXT SAMPLES LENGTH: ModelOpt's NVFP4 job, on the text's first windows."""

import sys
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint
from transformers import AutoModelForCausalLM, AutoTokenizer

source, out, text = sys.argv[1:4]
samples, length = map(int, sys.argv[4:])
tokenizer = AutoTokenizer.from_pretrained(source)
ids = tokenizer(Path(text).read_text(encoding="utf-8"), add_special_tokens=False, verbose=False).input_ids
windows = torch.tensor(ids[: samples * length]).view(samples, 1, length)
model = AutoModelForCausalLM.from_pretrained(source)
# One window at a time and without the logits, which is ModelOpt at its smallest and does no work that tare skips.
mtq.quantize(model, mtq.NVFP4_DEFAULT_CFG, lambda m: [m(w, use_cache=False, logits_to_keep=1) for w in windows])
export_hf_checkpoint(model, export_dir=out)
tokenizer.save_pretrained(out)
