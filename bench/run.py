"""Runs tare beside its peers, prints a table, and exits with 1 if a ratio misses its target."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import accuracy
import compare
import defaults
import engines
import generation
import gguf_files
import graph_defaults
import graphs
import mixed
import projection
import scale
import speed
import streaming
import threads
from harness import SHARED, Row

BENCHMARKS: dict[str, Callable[[Path], Iterator[Row]]] = {
    "encoding": speed.encoding,
    "prompt": speed.prompt,
    "hybrid": speed.hybrid_prompt,
    "job": speed.job,
    "experts": scale.experts,
    "planning": scale.planning,
    "streaming": streaming.data_free,
    "layer": scale.solved_layer,
    "two-threads": threads.two_threads,
    "tasks-8b": partial(threads.allowed_speedup, "Llama-3.1-8B"),
    "tasks-70b": partial(threads.allowed_speedup, "Llama-3.1-70B"),
    "tasks-experts": partial(threads.allowed_speedup, "Qwen3-30B-A3B"),
    "ranks": scale.ranks,
    "projection": projection.deepseek,
    "generation": generation.tokens,
    "mmlu": generation.mmlu,
    "gsm8k": generation.gsm8k,
    "twin": partial(accuracy.four_bits, "twin"),
    "smollm2": partial(accuracy.four_bits, "SmolLM2"),
    "defaults-twin": partial(defaults.no_options, "twin"),
    "defaults-smollm2": partial(defaults.no_options, "SmolLM2"),
    "distill-smollm2": partial(defaults.distilled, "SmolLM2", "INT4", 250_000),
    "distill-twin": partial(defaults.distilled, "twin", "INT4", 60_000),
    "distill-nvfp4": partial(defaults.distilled, "SmolLM2", "NVFP4", 60_000),
    "formats": accuracy.other_formats,
    "data-free": accuracy.without_data,
    "mixed": mixed.budgets,
    "compare": compare.ranking,
    "own-kl": compare.own_kl,
    "gguf-gpt2": partial(gguf_files.calibrated, "GPT-2"),
    "gguf-smollm2": partial(gguf_files.calibrated, "SmolLM2"),
    "gguf-data-free-gpt2": partial(gguf_files.data_free, "GPT-2"),
    "gguf-data-free-smollm2": partial(gguf_files.data_free, "SmolLM2"),
    "gguf-perplexity-gpt2": partial(gguf_files.perplexity, "GPT-2"),
    "gguf-perplexity-smollm2": partial(gguf_files.perplexity, "SmolLM2"),
    "gguf-speed": gguf_files.speed,
    "vllm": partial(engines.verdicts, "vllm", "vLLM"),
    "sglang": partial(engines.verdicts, "sglang", "SGLang"),
    "whisper": graphs.whisper,
    "resnet": graphs.resnet,
    "minilm": graphs.minilm,
    "samples": graphs.samples,
    **{f"onnx-{model}": partial(graph_defaults.eight_bits, model) for model in graph_defaults.MODELS},
    "onnx-whisper": graph_defaults.whisper,
    "onnx-int4": graph_defaults.four_bits,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS, help="the benchmarks to run (default: all)")
    names = parser.parse_args().names or BENCHMARKS
    if not SHARED.is_dir():
        parser.error(f"the benchmarks need the samples, data and tools in {SHARED}")

    print("| Measure | tare | Peer | Ratio | Target |\n|---|---|---|---|---|")
    missed = False
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            for row in BENCHMARKS[name](Path(scratch)):
                missed |= row.ratio < row.target
                verdict = " (missed)" if row.ratio < row.target else ""
                print(
                    f"| {row.name} | {row.tare} | {row.peer} | {row.ratio:.2f} | {row.target:.3g}{verdict} |",
                    flush=True,
                )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
