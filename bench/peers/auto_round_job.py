"""SOURCE OUT TEXT SAMPLES LENGTH SCHEME BATCH [GROUP]: AutoRound's 200 iterations. W4A16 is asymmetric."""

import sys
import tempfile
from pathlib import Path

from auto_round import AutoRound
from calibration import first_windows

source, out, text, samples, length, scheme, batch, *group = sys.argv[1:]
tokenizer, windows = first_windows(source, text, int(samples), int(length))
grid = {"sym": False, "group_size": int(group[0])} if group else {}
data = {"dataset": list(windows[:, None]), "nsamples": len(windows), "seqlen": int(length), "batch_size": int(batch)}
job = AutoRound(source, scheme=scheme, iters=200, device_map="cpu", enable_torch_compile=False, **grid, **data)
with tempfile.TemporaryDirectory(dir=Path(out).parent) as scratch:
    job.quantize_and_save(f"{scratch}/out", format="auto_awq" if group else "llm_compressor")
    next(Path(scratch).rglob("config.json")).parent.rename(out)  # It saves into a subfolder.
