"""`tare quantize model.onnx` with its default options, beside the best of ONNX Runtime's own quantizers."""

import json
from collections.abc import Iterator
from pathlib import Path

from accuracy import kl_row
from harness import BUILD, Row, peer, run

MODELS = ("minilm", "distilbert", "dinov2", "resnet50", "detr")

type Scores = dict[str, float]


def quantized(model: str, scratch: Path, methods: tuple[str, ...], *options: str) -> list[Scores]:
    """Gives the scores of tare's file, and then of each of the peer's."""
    folder = scratch / model
    peer("exported_graphs.py", model, folder)
    peer("ort_defaults.py", folder, *methods)
    files = [folder / f"{name}.onnx" for name in ("tare", *methods)]
    run(BUILD / "tare", "quantize", folder / "model.onnx", "-o", files[0], "--calib", folder / "calibration", *options)
    return [json.loads(line) for line in peer("graph_scores.py", folder, *files).output.splitlines()]


def eight_bits(model: str, scratch: Path) -> Iterator[Row]:
    # quantize_static leaves the branches of a merged decoder as they are.
    kinds = ("dynamic",) if model == "whisper_decoder" else ("dynamic", "static")
    methods = tuple(kind + scales for kind in kinds for scales in ("", "_per_channel"))
    ours, *others = quantized(model, scratch, methods)
    theirs, method = min(zip(others, methods, strict=True), key=lambda pair: pair[0]["1 - cosine"])
    targets = {"1 - cosine": 2, "MB": 1 / 1.05, "ms": 1 / 1.1}
    for name, own in ours.items():
        other = theirs[name]
        ratio = (other + 1e-12) / (own + 1e-12)
        yield Row(f"{model}: {name}", f"{own:.4g}", f"{other:.4g} ({method})", ratio, targets.get(name, 1))


def whisper(scratch: Path) -> Iterator[Row]:
    yield from eight_bits("whisper_encoder", scratch)
    yield from eight_bits("whisper_decoder", scratch)
    method = "dynamic_per_channel"
    ours, theirs = map(int, peer("whisper_transcripts.py", scratch, "tare", method).output.split())
    name = "Whisper: transcripts unlike the source's"
    yield Row(name, str(ours), f"{theirs} ({method})", (theirs + 1) / (ours + 1), 1)


def four_bits(scratch: Path) -> Iterator[Row]:
    ours, theirs, headless = quantized("gpt2", scratch, ("nbits", "nbits_without_head"), "--algo", "W4A16")
    yield kl_row("GPT-2 in W4A16: KL", ours["KL"], theirs["KL"], 0.7)
    yield kl_row("The same, where the peer keeps its head in FP32", ours["KL"], headless["KL"], 0.7)
    yield Row("GPT-2 in W4A16: MB", f"{ours['MB']:.1f}", f"{theirs['MB']:.1f}", theirs["MB"] / ours["MB"], 1)
