"""Holds tare's verdicts against an engine's own loader, over the cases of engine_cases.py."""

import argparse
import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import engine_cases

HERE = Path(__file__).resolve().parent
RANKS = (1, 2)


def digest(files):
    total = hashlib.sha256()
    for file in sorted(files):
        total.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    return total.hexdigest()[:24]


class Loader(contextlib.ExitStack):
    """Asks ENGINE_server.py, which starts on first use in the Python that TARE_ENGINE_PYTHON names."""

    def __init__(self, engine, log=None):
        super().__init__()
        self.engine, self.log, self.server = engine, log, None
        self.python = os.environ[f"TARE_{engine.upper()}_PYTHON"]

    def __call__(self, folder, ranks=1, gpu=engine_cases.USUAL_GPU):
        if not self.server:
            command, pipe = [self.python, HERE / f"{self.engine}_server.py"], subprocess.PIPE
            self.server = self.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.log, text=True)
            )
        request = {"folder": str(folder), "ranks": ranks, "gpu": engine_cases.CAPABILITIES[gpu]}
        print(json.dumps(request), file=self.server.stdin, flush=True)
        return json.loads(self.server.stdout.readline())


def fault_of(report):
    """What the loader raised or let pass. It is empty if the checkpoint loads."""
    return report["error"] or "; ".join(report["problems"])


@dataclass
class Comparison:
    """`claim` and `reason` are tare's, and `fault` is the loader's."""

    case: engine_cases.Case
    ranks: int
    claim: str
    reason: str
    fault: str

    @property
    def outcome(self):
        if self.claim == "not known":
            return "not known"
        if self.claim == "loads":
            return "wrongly claimed" if self.fault else "loads"
        return "does not load" if self.fault else "wrongly refused"

    @property
    def agrees(self):
        return not self.outcome.startswith("wrongly")

    def __str__(self):
        fault = " ".join(self.fault.split())[:300]
        return f"{self.outcome}: {self.case} on {self.ranks}: tare: {self.reason or '-'}; loader: {fault or '-'}"


def compare(case, verdict, reports):
    """A Comparison for each of RANKS. `verdict` is from the report of `quantize --gpu`."""
    for ranks, report in zip(RANKS, reports, strict=True):
        claim = verdict["answer"]
        if claim == "loads" and ranks not in verdict["tensor_parallel_sizes"]:
            claim = "does not load"
        yield Comparison(case, ranks, claim, verdict.get("reason"), fault_of(report))


class Sweep:
    """Keeps the loader's answers under the checkpoint's content and the server's source, so that each is asked once."""

    def __init__(self, loader: Loader, program: Path, folder: Path, out: Path):
        self.loader, self.program, self.models, self.out = loader, program, folder / "models", out
        version = digest([*HERE.glob(f"{loader.engine}_*.py"), HERE / f"requirements-{loader.engine}.lock"])
        self.answers, self.latest = folder / f"{loader.engine}-{version}", folder / f"{loader.engine}-latest"
        for kept in (self.answers, self.latest):
            kept.mkdir(exist_ok=True)

    def last_answer(self, case):
        return self.latest / str(case).replace("/", ",")

    def reports(self, gpu, serve_options):
        content = digest([*self.out.glob("*config.json"), *self.out.glob("*.safetensors")])
        kept = self.answers / f"{content}-{gpu}{serve_options or ''}.json"
        if not kept.exists():
            kept.write_text(json.dumps([self.loader(self.out, ranks, gpu) for ranks in RANKS]))
        return kept.read_text()

    def run(self, case, plan_only=False):
        """The case's comparisons, or none if tare refuses to write it."""
        latest = self.last_answer(case)
        options = ["--dry-run"] if plan_only and latest.exists() else []
        report = engine_cases.write(self.program, case, self.models, self.out, "--gpu", case.gpu, *options)
        if not report:
            return []
        verdict = report["verdicts"][self.loader.engine]
        if not options:  # The servers pass the serve line's options to the loaders.
            latest.write_text(self.reports(case.gpu, verdict["serve_options"]))
        return list(compare(case, verdict, json.loads(latest.read_text())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["vllm", "sglang"])
    parser.add_argument("folder", type=Path, help="keeps the models, the loader's answers and its log between runs")
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build" / "release" / "tare")
    parser.add_argument("--match", default="", help="a regular expression for MODEL/LAYOUT/RECIPE/GPU")
    parser.add_argument("--sample", type=int, help="take only so many cases")
    parser.add_argument("--all", action="store_true", help="also print the comparisons that agree")
    parser.add_argument(
        "--plan-only", action="store_true", help="hold --dry-run's verdict against the loader's last answer to the case"
    )
    parser.add_argument("--answered", action="store_true", help="take only the cases that the loader has had before")
    options = parser.parse_args()
    cases = [case for case in engine_cases.sample(options.sample) if re.search(options.match, str(case))]
    counts = Counter()
    options.folder.mkdir(parents=True, exist_ok=True)
    with (
        (options.folder / f"{options.engine}.log").open("w") as log,
        Loader(options.engine, log) as loader,
        tempfile.TemporaryDirectory() as scratch,
    ):
        sweep = Sweep(loader, options.program, options.folder, Path(scratch) / "out")
        for case in (case for case in cases if not options.answered or sweep.last_answer(case).exists()):
            comparisons = sweep.run(case, options.plan_only)
            counts["checkpoints" if comparisons else "not written"] += 1
            for comparison in comparisons:
                counts[comparison.outcome] += 1
                if options.all or not comparison.agrees:
                    print(comparison, file=sys.stderr, flush=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
