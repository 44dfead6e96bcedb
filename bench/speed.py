"""Encoding, the forward pass and a whole job, beside ModelOpt and transformers.

Each side runs in turn, several times, and its best time counts: on a shared machine the rest is other people's load.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import BUILD, SHARED, Row, Run, peer, printed_seconds, run

ROUNDS = 3
ENOUGH_SECONDS = 45  # No round starts after this: without BF16 instructions, a peer in BF16 takes minutes.


def in_turn(ours: Callable[[], Run], theirs: Callable[[], Run]) -> tuple[list[Run], list[Run]]:
    pairs: list[tuple[Run, Run]] = []
    while len(pairs) < ROUNDS and sum(done.seconds for pair in pairs for done in pair) < ENOUGH_SECONDS:
        pairs.append((ours(), theirs()))
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def rates(name: str, work: float, unit: str, runs: tuple[list[Run], list[Run]], target: float) -> Row:
    ours, theirs = (work / min(map(printed_seconds, side)) for side in runs)
    return Row(name, f"{ours:,.0f} {unit}", f"{theirs:,.0f} {unit}", ours / theirs, target)


def encoding(scratch: Path) -> Iterator[Row]:
    rows, columns = 4096, 14336
    matrix = scratch / "matrix.safetensors"
    peer("random_weights.py", "matrix", matrix, rows, columns)

    def row(algo: str, target: float) -> Row:
        runs = in_turn(
            lambda: run(BUILD / "tare_time_encoding", matrix, algo), lambda: peer("modelopt_encoding.py", matrix, algo)
        )
        return rates(f"{algo} encoding, against ModelOpt", rows * columns / 1e6, "M weights/s", runs, target)

    yield row("NVFP4", 60)
    yield row("FP8", 4)


def prompt(scratch: Path) -> Iterator[Row]:
    yield from prompt_rows(scratch, "Qwen2.5-0.5B", SHARED / "samples" / "model-configs" / "Qwen2.5-0.5B-Instruct.json")


def hybrid_prompt(scratch: Path) -> Iterator[Row]:
    # The other sizes are transformers' defaults. Four layers are one period: three of DeltaNet, and one of attention.
    config = scratch / "config.json"
    config.write_text(json.dumps({"model_type": "qwen3_5_text", "num_hidden_layers": 4, "vocab_size": 4096}))
    yield from prompt_rows(scratch, "Qwen3.5", config)


def prompt_rows(scratch: Path, shape: str, config: Path) -> Iterator[Row]:
    tokens = 512
    peer("random_weights.py", "model", scratch, config)

    def row(dtype: str, target: float) -> Row:
        runs = in_turn(
            lambda: run(BUILD / "tare_time_prompt", scratch, tokens),
            lambda: peer("transformers_prompt.py", scratch, tokens, dtype),
        )
        name = f"Prompt at {shape}'s shape, against transformers in {dtype}"
        return rates(name, tokens, "tokens/s", runs, target)

    yield row("bfloat16", 1.3)
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        yield row("float32", 1)  # Here tare multiplies in F32, and transformers is far faster in it too.


def job(scratch: Path) -> Iterator[Row]:
    samples, length = 64, 512
    twin, text = scratch / "twin", SHARED / "data" / "wikitext-2" / "wiki.valid.raw"
    run(sys.executable, SHARED / "tools" / "gpt2_as_opt.py", "openai-community/gpt2", twin)
    options = ["--algo", "NVFP4", "--method", "max", "--overwrite", "--calib-order", "first"]
    options += ["--calib", str(text), "--calib-samples", str(samples), "--calib-length", str(length)]
    runs = in_turn(
        lambda: run(BUILD / "tare", "quantize", twin, "-o", scratch / "tare", *options),
        lambda: peer("modelopt_job.py", twin, scratch / "modelopt", text, samples, length, "NVFP4_DEFAULT_CFG"),
    )
    ours, theirs = (min(done.seconds for done in side) for side in runs)
    yield Row("NVFP4 job's time, against ModelOpt", f"{ours:.1f} s", f"{theirs:.1f} s", theirs / ours, 2)
    ours, theirs = (min(done.peak_megabytes for done in side) for side in runs)
    yield Row("NVFP4 job's peak memory, against ModelOpt", f"{ours:,.0f} MB", f"{theirs:,.0f} MB", theirs / ours, 3)
