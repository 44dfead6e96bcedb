"""The largest jobs: full-size layers of DeepSeek-R1 and Llama-3.1-8B, and the plan for a whole model."""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from cases import FIRST_WINDOWS, SAMPLES, fetch
from harness import BUILD, SHARED, Row, peer, run
from threads import CONFIGS, one_layer

CONFIG = SHARED / "samples" / "model-configs" / "DeepSeek-R1.json"
RECIPE = SHARED / "samples" / "as-pasted" / "deepseek-r1-nvfp4.hf_quant_config.txt"


def experts(scratch: Path) -> Iterator[Row]:
    """Needs 25 GB in TMPDIR."""
    cap, tokens, source = 2000, 128 * 512, scratch / "source"
    peer("deepseek_layer.py", source, CONFIG)
    command = [BUILD / "tare", "quantize", source, "-o", scratch / "out", "--algo", "NVFP4", "--kv-cache", "FP8"]
    command += ["--method", "mse", *FIRST_WINDOWS, "--max-memory", f"{cap}M", "--json"]
    estimate = json.loads(run(*command, "--dry-run").output)["estimated_seconds"]
    done = run(*command)
    report = json.loads(done.output)
    routed = sum(report["expert_tokens"]["model.layers.0.mlp.experts"])
    if report["calibration"]["tokens"] != tokens or routed != 8 * tokens:
        sys.exit(f"the experts saw {routed} tokens, of {report['calibration']}")
    ours = f"{done.peak_megabytes:,.0f} MB, in {done.seconds:.0f} s (estimated: {estimate:.0f} s)"
    yield Row("Peak memory for a DeepSeek-R1 layer, against its cap", ours, f"{cap:,} MB", cap / done.peak_megabytes, 1)


def solved_layer(scratch: Path) -> Iterator[Row]:
    """`best` on one layer of Llama-3.1-8B's shape, with GPT-2's tokenizer."""
    whole, source = CONFIGS / "Llama-3.1-8B.json", one_layer("Llama-3.1-8B", scratch, vocabulary=50304)
    shutil.copy(fetch("twin", scratch) / "tokenizer.json", source)
    options = ["--algo", "NVFP4", *FIRST_WINDOWS, "--calib-samples", SAMPLES, "-o", scratch / "out", "--json"]
    layer, model = (
        json.loads(run(BUILD / "tare", "quantize", path, *options, "--dry-run").output)["estimated_seconds"]
        for path in (source, whole)
    )
    done = run(BUILD / "tare", "quantize", source, *options)
    ours, estimate = (
        f"{done.seconds:.0f} s, in {done.peak_megabytes:,.0f} MB",
        f"{layer:.0f} s (all 32 layers: {model / 3600:.1f} h)",
    )
    yield Row(
        "A Llama-3.1-8B layer's time, against its dry run's", ours, estimate, 1 - abs(layer / done.seconds - 1), 0.7
    )


def ranks(scratch: Path) -> Iterator[Row]:
    """NVFP4 by `best`, on the twin."""
    source, launcher = fetch("twin", scratch), ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    options = ["--algo", "NVFP4", *FIRST_WINDOWS, "--calib-samples", SAMPLES, "--threads", 1]
    seconds, divergences = [], []
    for count in (1, 2):
        out = scratch / str(count)
        seconds.append(run(*launcher, "-n", count, BUILD / "tare", "quantize", source, "-o", out, *options).seconds)
        measured = run(BUILD / "tare", "eval", out, "--task", "kl", "--against", source, "--json")
        divergences.append(json.loads(measured.output)["score"])
    one, two = seconds
    yield Row("Two one-thread ranks' time, against one's", f"{two:.0f} s", f"{one:.0f} s", one / two, 1.7)
    one, two = divergences
    yield Row("Their KL, against one's", f"{two:.4f}", f"{one:.4f}", 1 - abs(two / one - 1), 0.97)


def planning(_scratch: Path) -> Iterator[Row]:
    limit, command = 2, [BUILD / "tare", "quantize", CONFIG, "--recipe", RECIPE, "--dry-run", "--json"]
    seconds = min(run(*command).seconds for _ in range(3))
    yield Row("DeepSeek-R1's dry run, against its limit", f"{seconds:.2f} s", f"{limit} s", limit / seconds, 1)
