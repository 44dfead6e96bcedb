"""Prints what the engines' own roundings cost in KL: DeepGEMM's of block FP8, and an FP8 cache's with its queries.

The text is the part of WikiText's validation set that calibration does not reach, and source code.
"""

import argparse
import json
import shutil
import sysconfig
import tempfile
from pathlib import Path

from cases import CALIBRATION, GROUP_SIZES, fetch, quantize
from harness import BUILD, run
from safetensors.torch import load_file, save_file

WINDOWS = 6


def texts_in(scratch: Path) -> list[Path]:
    wiki = CALIBRATION.read_text()
    (scratch / "wiki.txt").write_text(wiki[len(wiki) // 2 :])
    shutil.copy(Path(sysconfig.get_path("stdlib")) / "heapq.py", scratch / "code.txt")
    return [scratch / "wiki.txt", scratch / "code.txt"]


def print_row(title: str, out: Path, source: Path, texts: list[Path], *options: str) -> None:
    command = [BUILD / "tare", "eval", out, "--task", "kl", "--against", source, "--samples", WINDOWS]
    command += ["--order", "first", "--threads", 1, "--json"]
    reports = [json.loads(run(*command, "--data", text, *options).output) for text in texts]
    print(f"| {title} | " + " / ".join(f"{report['score']:.5f}" for report in reports) + " |", flush=True)


def tiles(source: Path, scratch: Path, samples: int) -> None:
    """Tiles of 128 do not divide SmolLM2, which no engine would take, so this is for the twin."""
    texts, out = texts_in(scratch), scratch / "out"
    for method in ("best", "max"):
        for scales in ("float", "ue8m0"):
            quantize(source, out, "--algo", "FP8_BLOCK", "--method", method, "--scale-fmt", scales, samples=samples)
            print_row(f"`{method}`, `{scales}`, as stored", out, source, texts)
            print_row(f"`{method}`, `{scales}`, on B200", out, source, texts, "--target", "vllm", "--gpu", "B200")


def cache(source: Path, scratch: Path, samples: int) -> None:
    """`max` stores scales without headroom, and INT8 weights add little error of their own."""
    texts, out = texts_in(scratch), scratch / "out"
    quantize(source, out, "--algo", "W8A16", "--method", "max", "--kv-cache", "FP8", samples=samples)
    print_row("No quantized cache", out, source, texts, "--kv-cache", "none")
    stored = {name: value.clone() for name, value in load_file(out / "model.safetensors").items()}
    for headroom in (0.5, 1, 2, 8):
        scales = {name: headroom * value for name, value in stored.items() if name.endswith((".k_scale", ".v_scale"))}
        save_file(stored | scales, out / "model.safetensors")
        print_row(f"Headroom {headroom}", out, source, texts)
    save_file(stored, out / "model.safetensors")
    print_row("Headroom 1, FP8 queries", out, source, texts, "--target", "vllm", "--gpu", "H100")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=GROUP_SIZES)
    parser.add_argument("rounding", choices=("tiles", "cache"))
    parser.add_argument("--samples", type=int, default=16, help="calibration windows (default: 16)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        measure = tiles if args.rounding == "tiles" else cache
        measure(fetch(args.model, Path(name)), Path(name), args.samples)


if __name__ == "__main__":
    main()
