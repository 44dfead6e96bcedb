"""What more threads gain on one layer of a large model: timed on one and two, and worked out from each task's time."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from cases import SAMPLES
from harness import BUILD, SHARED, Row, peer, run

CONFIGS = SHARED / "samples" / "model-configs"
LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}
LAYERS = {
    "Llama-3.1-8B": ("Llama-3.1-8B.json", {}),
    "Llama-3.1-70B": ("Llama-3.1-8B.json", LLAMA_70B),
    "Qwen3-30B-A3B": ("Qwen3-30B-A3B.json", {}),
}
VOCABULARY = 4096  # It is small, so that copying the embeddings takes the share that it has in a whole model.


def one_layer(name: str, scratch: Path, vocabulary: int = VOCABULARY) -> Path:
    config, changes = LAYERS[name]
    source, own = scratch / name, scratch / "config.json"
    small = {"num_hidden_layers": 1, "vocab_size": vocabulary, "bos_token_id": 0, "eos_token_id": 0}
    own.write_text(json.dumps(json.loads((CONFIGS / config).read_text()) | changes | small))
    peer("random_weights.py", "model", source, own)
    return source


def random_windows(scratch: Path) -> Path:
    draw, file = random.Random(0), scratch / "ids.jsonl"
    windows = [{"input_ids": draw.choices(range(VOCABULARY), k=512)} for _ in range(SAMPLES)]
    file.write_text("".join(json.dumps(window) + "\n" for window in windows))
    return file


def allowed_speedup(name: str, scratch: Path) -> Iterator[Row]:
    threads = 64
    done = run(
        BUILD / "tare_time_regions",
        one_layer(name, scratch),
        scratch / "out",
        random_windows(scratch),
        SAMPLES,
        threads,
    )
    serial, one, many = map(float, done.output.split())
    ours = f"{many:.1f} s, of which {serial:.1f} are serial"
    yield Row(f"A {name} layer on {threads} threads, against one", ours, f"{one:.0f} s", one / many, 48)


def two_threads(scratch: Path) -> Iterator[Row]:
    command = [BUILD / "tare", "quantize", one_layer("Llama-3.1-8B", scratch), "-o", scratch / "out", "--overwrite"]
    options = ["--algo", "NVFP4", "--calib", random_windows(scratch), "--calib-samples", SAMPLES]
    one, two = (run(*command, *options, "--threads", threads).seconds for threads in (1, 2))
    yield Row("A Llama-3.1-8B layer on two threads, against one", f"{two:.0f} s", f"{one:.0f} s", one / two, 1.9)
