"""What more threads gain on one layer of a large model: timed on one and two, and worked out from each task's time."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from cases import CALIBRATION, SAMPLES, fetch
from harness import BUILD, SHARED, Row, peer, run

CONFIGS = SHARED / "samples" / "model-configs"
LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}
LAYERS = {
    "Llama-3.1-8B": ("Llama-3.1-8B.json", {}),
    "Llama-3.1-70B": ("Llama-3.1-8B.json", LLAMA_70B),
    "Qwen3-30B-A3B": ("Qwen3-30B-A3B.json", {}),
}


def one_layer(name: str, scratch: Path) -> Path:
    """Writes random weights for one layer, with GPT-2's tokenizer."""
    config, changes = LAYERS[name]
    source, own = scratch / name, scratch / "config.json"
    small = {"num_hidden_layers": 1, "vocab_size": 50304, "bos_token_id": 0, "eos_token_id": 0}
    own.write_text(json.dumps(json.loads((CONFIGS / config).read_text()) | changes | small))
    peer("random_weights.py", "model", source, own)
    shutil.copy(fetch("twin", scratch) / "tokenizer.json", source)
    return source


def allowed_speedup(name: str, scratch: Path) -> Iterator[Row]:
    threads = 64
    done = run(BUILD / "tare_time_regions", one_layer(name, scratch), scratch / "out", CALIBRATION, SAMPLES, threads)
    serial, one, many = map(float, done.output.split())
    ours = f"{many:.1f} s, of which {serial:.1f} are serial"
    yield Row(f"A {name} layer on {threads} threads, against one", ours, f"{one:.0f} s", one / many, 48)


def two_threads(scratch: Path) -> Iterator[Row]:
    command = [BUILD / "tare", "quantize", one_layer("Llama-3.1-8B", scratch), "-o", scratch / "out", "--overwrite"]
    options = ["--algo", "NVFP4", "--calib", CALIBRATION, "--calib-samples", SAMPLES]
    one, two = (run(*command, *options, "--threads", threads).seconds for threads in (1, 2))
    yield Row("A Llama-3.1-8B layer on two threads, against one", f"{two:.0f} s", f"{one:.0f} s", one / two, 1.9)
