"""Prints the KL of `--transforms` with each step switched, on text that no other benchmark measures."""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import CASES, GROUP_SIZES, TEXTS, fetch, quantize, words
from harness import BUILD, run

SOLVING = ("solver", "second_sweep", "repair", "residual_repair", "token_weights")
STEPS = (*SOLVING, "smoothing", "rotation", "centering")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=GROUP_SIZES)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("steps", nargs="*", choices=STEPS, help="the steps to switch (default: all)")
    parser.add_argument("--samples", type=int, default=16, help="calibration windows (default: 16)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        scratch, options = Path(name), [*words(CASES[args.case].tare, args.model), "--transforms"]
        source, wiki = fetch(args.model, scratch), TEXTS["wiki"].read_text()
        (scratch / "wiki.txt").write_text(wiki[len(wiki) // 2 :])
        texts = {scratch / "wiki.txt": 8, TEXTS["built-in"].with_name("calibration.txt"): 12}
        usual = json.loads(quantize(source, scratch / "plan", *options, "--dry-run").output)["steps"]

        def row(step: str) -> str:
            out, recipe = scratch / f"out-{step}", scratch / f"recipe-{step}.json"
            recipe.write_text(json.dumps({"steps": {step: step not in usual} if step else {}}))
            quantize(source, out, *options, "--recipe", recipe, samples=args.samples)
            command = [BUILD / "tare", "eval", out, "--task", "kl", "--against", source, "--threads", 1, "--json"]
            command += ["--order", "first"]
            reports = [run(*command, "--data", text, "--samples", count).output for text, count in texts.items()]
            title = f"{'without' if step in usual else 'with'} `{step}`" if step else "All"
            return f"| {title} | " + " | ".join(f"{json.loads(report)['score']:.4f}" for report in reports) + " |"

        for line in pool.map(row, ["", *(args.steps or STEPS)]):
            print(line, flush=True)


if __name__ == "__main__":
    main()
