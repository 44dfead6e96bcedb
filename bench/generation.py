"""Generation, MMLU and GSM8K, beside transformers."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from cases import fetch
from harness import BUILD, SHARED, Row, peer, printed_seconds, run

PROMPT = "Once upon a time, in a town by the sea,"
TOKENS = 64
ROUNDS = 3


def tokens(scratch: Path) -> Iterator[Row]:
    source = scratch / "BF16"
    peer("random_weights.py", "model", source, SHARED / "samples" / "model-configs" / "Qwen2.5-0.5B-Instruct.json")
    shutil.copy(fetch("SmolLM2", scratch) / "tokenizer.json", source)
    formats = {"NVFP4": "--algo NVFP4", "INT4": "--algo W4A16 --group-size 128"}
    for name, options in formats.items():
        run(
            BUILD / "tare",
            "quantize",
            source,
            "-o",
            scratch / name,
            *options.split(),
            "--calib",
            "none",
            "--method",
            "max",
        )
    speeds = dict.fromkeys([*formats, "BF16", "transformers"], 0.0)
    megabytes = {}
    for _ in range(ROUNDS):
        for name in [*formats, "BF16"]:
            done = run(BUILD / "tare", "generate", scratch / name, "--prompt", PROMPT, "--max-tokens", TOKENS, "--json")
            report, megabytes[name] = json.loads(done.output), done.peak_megabytes
            speeds[name] = max(speeds[name], report["tokens_per_second"])
        seconds = printed_seconds(peer("transformers_generation.py", source, report["prompt_tokens"], TOKENS))
        speeds["transformers"] = max(speeds["transformers"], 1 / seconds)
    for name in formats:
        title = f"{name} generation at Qwen2.5-0.5B's shape"
        for other, words, target in [("transformers", "transformers in BF16", 3), ("BF16", "tare in BF16", 1.6)]:
            ours, theirs = speeds[name], speeds[other]
            yield Row(
                f"{title}, against {words}", f"{ours:.1f} tokens/s", f"{theirs:.1f} tokens/s", ours / theirs, target
            )
        ours, theirs = megabytes[name], megabytes["BF16"]
        yield Row("Its peak memory, against that", f"{ours:,.0f} MB", f"{theirs:,.0f} MB", theirs / ours, 1.6)


def answer(scratch: Path, task: str, max_tokens: int, least_same: float, *options: object) -> tuple[Row, float, float]:
    """Gives the agreement, and each side's seconds."""
    model, answers = fetch("SmolLM2", scratch), scratch / "answers.jsonl"
    ours = run(BUILD / "tare", "eval", model, "--task", task, "--compute", "f32", "--answers", answers, *options)
    theirs = peer("transformers_answers.py", model, answers, max_tokens)
    with answers.open(encoding="utf-8") as lines:
        pairs = list(zip(lines, json.loads(theirs.output.splitlines()[-2]), strict=True))
    same = sum(json.loads(line)["text"] == text for line, text in pairs)
    name = f"{task.upper()} answers with the same text as transformers'"
    return (
        Row(name, f"{same:,}", f"{len(pairs):,}", same / len(pairs), least_same),
        ours.seconds,
        printed_seconds(theirs),
    )


def mmlu(scratch: Path) -> Iterator[Row]:
    for split in ("dev", "test"):
        (scratch / "data" / split).mkdir(parents=True)
        for file in sorted((SHARED / "data" / "mmlu" / split).iterdir())[:8]:
            shutil.copy(file, scratch / "data" / split)
    same, ours, theirs = answer(scratch, "mmlu", 2, 0.99, "--data", scratch / "data", "--samples", "all")
    yield same
    yield Row("Eight MMLU subjects, against transformers", f"{ours:.0f} s", f"{theirs:,.0f} s", theirs / ours, 6)


def gsm8k(scratch: Path) -> Iterator[Row]:
    same, ours, theirs = answer(scratch, "gsm8k", 256, 0.95, "--data", SHARED / "data" / "gsm8k", "--samples", 40)
    yield same
    yield Row("40 GSM8K problems, against transformers", f"{ours:.0f} s", f"{theirs:,.0f} s", theirs / ours, 1)
