"""`tare compare` beside a default `quantize` and `eval` for each of its schemes, and the cost of a job's own KL."""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from pathlib import Path

from harness import BUILD, Row, Run, run

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Two full jobs whose KL is within this factor have no order to get right.
TIE = 1.05
MOST_ADDED = 0.15
# The model's own text would be written by the first job alone, and `compare` does not use it.
BUILT_IN = ("--calib", "builtin")


@dataclass
class FullJob:
    kl: float
    own_kl: float  # With which the job ended.
    cpu_seconds: float


def tare(*arguments: object) -> Run:
    return run(BUILD / "tare", *arguments, "--threads", 1, "--quiet", "--json")


def full_job(model: str, algo: str, folder: Path, windows: int | None) -> FullJob:
    """The folder keeps the figures, and a job that has them there is not run again."""
    kept = folder / f"{algo}-{windows or 'default'}.json"
    if not kept.exists():
        calibrated, scored = (("--calib-samples", windows), ("--samples", windows)) if windows else ((), ())
        job = tare("quantize", model, "--algo", algo, "-o", folder / algo, "--overwrite", *BUILT_IN, *calibrated)
        kl = json.loads(tare("eval", folder / algo, "--task", "kl", "--against", model, *scored).output)["score"]
        kept.write_text(json.dumps(asdict(FullJob(kl, json.loads(job.output)["kl"], job.cpu_seconds))))
        shutil.rmtree(folder / algo)
    return FullJob(**json.loads(kept.read_text()))


def ranking(folder: Path, model: str = SMOLLM2, algos: Sequence[str] = (), windows: int | None = None) -> Iterator[Row]:
    """`compare` always tries all its schemes. `algos` and `windows` limit the full jobs, which take minutes each."""
    compared = tare("compare", model)
    quick = {row["algo"]: row["kl"] for row in json.loads(compared.output)["candidates"]}
    jobs = {algo: full_job(model, algo, folder, windows) for algo in algos or quick}
    full = {algo: job.kl for algo, job in jobs.items()}
    name = model.split("/")[-1]
    for algo in sorted(full, key=full.__getitem__):
        figures = f"{quick[algo]:.4f}", f"{full[algo]:.4f}"
        nearness = min(full[algo] / quick[algo], quick[algo] / full[algo])
        yield Row(f"{name}, {algo}: KL by compare, and after a full job", *figures, nearness, 0.4)
    if pairs := [(a, b) for a, b in combinations(full, 2) if not 1 / TIE < full[a] / full[b] < TIE]:
        alike = sum((quick[a] < quick[b]) == (full[a] < full[b]) for a, b in pairs)
        title = f"{name}: pairs of schemes that compare orders as the full jobs do, and all pairs"
        yield Row(title, str(alike), str(len(pairs)), alike / len(pairs), 1)
    if windows:
        return
    ours, theirs = compared.cpu_seconds, min(job.cpu_seconds for job in jobs.values())
    title = f"{name}: CPU time of compare with {len(quick)} schemes, and of the quickest default job"
    yield Row(title, f"{ours:.0f} s", f"{theirs:.0f} s", theirs / ours, 1)


def own_kl(folder: Path, model: str = SMOLLM2) -> Iterator[Row]:
    """`eval` on the job's tokens does the same work and also loads the tokenizers, so its time is an upper bound."""
    for options in ("--algo FP8 --method max", "--algo NVFP4 --calib-samples 16"):
        job = tare("quantize", model, *options.split(), "-o", folder / "out", "--overwrite", *BUILT_IN)
        text = json.loads(job.output)["kl_text"]
        same = ("--samples", text["samples"], "--length", text["length"])
        added = tare("eval", folder / "out", "--task", "kl", "--against", model, *same).cpu_seconds
        rest = job.cpu_seconds - added
        title = f"{model.split('/')[-1]}, {options}: CPU time of its KL on {text['tokens']} tokens, and of the rest"
        yield Row(title, f"{added:.1f} s", f"{rest:.1f} s", rest / added, 1 / MOST_ADDED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the figures of this model's full jobs")
    parser.add_argument("--model", default=SMOLLM2)
    parser.add_argument("--algo", action="append", default=[], help="a scheme to run in full (default: all)")
    parser.add_argument("--windows", type=int, help="calibrate and evaluate on only so many, and compare no time")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    rows = list(ranking(options.folder, options.model, options.algo, options.windows))
    for row in rows:
        print(f"| {row.name} | {row.tare} | {row.peer} | {row.ratio:.2f} | {row.target:.3g} |")
    return int(any(row.ratio < row.target for row in rows))


if __name__ == "__main__":
    sys.exit(main())
