"""The largest jobs: a full-size layer of DeepSeek-R1 under a memory cap, and the plan for the whole model."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import BUILD, SHARED, Row, peer, run

CONFIG = SHARED / "samples" / "model-configs" / "DeepSeek-R1.json"
RECIPE = SHARED / "samples" / "as-pasted" / "deepseek-r1-nvfp4.hf_quant_config.txt"


def experts(scratch: Path) -> Iterator[Row]:
    """Needs 25 GB in TMPDIR."""
    cap, tokens, source = 2000, 128 * 512, scratch / "source"
    peer("deepseek_layer.py", source, CONFIG)
    command = [BUILD / "tare", "quantize", source, "-o", scratch / "out", "--algo", "NVFP4", "--kv-cache", "FP8"]
    command += ["--calib", SHARED / "data" / "wikitext-2" / "wiki.valid.raw", "--max-memory", f"{cap}M", "--json"]
    estimate = json.loads(run(*command, "--dry-run").output)["estimated_seconds"]
    done = run(*command)
    report = json.loads(done.output)
    routed = sum(report["expert_tokens"]["model.layers.0.mlp.experts"])
    if report["calibration"]["tokens"] != tokens or routed != 8 * tokens:
        sys.exit(f"the experts saw {routed} tokens, of {report['calibration']}")
    ours = f"{done.peak_megabytes:,.0f} MB, in {done.seconds:.0f} s (estimated: {estimate:.0f} s)"
    yield Row("Peak memory for a DeepSeek-R1 layer, against its cap", ours, f"{cap:,} MB", cap / done.peak_megabytes, 1)


def planning(_scratch: Path) -> Iterator[Row]:
    limit, command = 2, [BUILD / "tare", "quantize", CONFIG, "--recipe", RECIPE, "--dry-run", "--json"]
    seconds = min(run(*command).seconds for _ in range(3))
    yield Row("DeepSeek-R1's dry run, against its limit", f"{seconds:.2f} s", f"{limit} s", limit / seconds, 1)
