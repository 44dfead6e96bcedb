"""Jobs with no text of the user's: KL against release 0.1's default, under a LoRA adapter, and after distillation."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from accuracy import kl_row
from cases import CASES, FIGURES, KEEP_FREED_MEMORY, TEXTS, fetch, judge, words
from harness import BUILD, ROOT, Row, Run, run

# Each job has its case, its further options, and the share of the release's KL that it may have.
JOBS = (("INT4", "", 0.8), ("NVFP4", "", 1), ("NVFP4", "--transforms", 0.8))


def adapter_tool(*arguments: object) -> Run:
    return run("env", KEEP_FREED_MEMORY, sys.executable, ROOT / "bench" / "peers" / "adapter_kl.py", *arguments)


def timed(title: str, command: list[object]) -> Row:
    """Runs a job, and sets its time beside its dry run's estimate."""
    estimate = json.loads(run(*command, "--dry-run", "--json").output)["estimated_seconds"]
    seconds = run(*command).cpu_seconds
    closeness = 1 - abs(estimate / seconds - 1)
    return Row(f"{title}: time, against its dry run's", f"{seconds:.0f} s", f"{estimate:.0f} s", closeness, 0.7)


def distilled(model: str, case: str, tokens: int, scratch: Path) -> Iterator[Row]:
    source, title = fetch(model, scratch), f"{model}, {case}, distilled on {tokens:,} tokens"
    tare = ["env", f"TARE_CACHE={scratch / 'cache'}", BUILD / "tare"]
    command = [*tare, "quantize", source, *words(CASES[case].tare, model), "--threads", 1]
    run(*command, "-o", scratch / "best")
    yield timed(title, [*command, "-o", scratch / "distilled", "--method", "distill", "--distill-tokens", tokens])
    before, after = judge(source, scratch / "best", scratch / "distilled")
    for text in TEXTS:
        yield kl_row(f"{title}: KL on {text}, against the default", after[text], before[text], 0.9)


def no_options(model: str, scratch: Path) -> Iterator[Row]:
    """The first job writes the text, and the others find it in the cache."""
    source, adapter = fetch(model, scratch), scratch / f"{model}-adapter"
    release = json.loads(FIGURES.read_text())["release 0.1"][model]
    tare = ["env", f"TARE_CACHE={scratch / f'{model}-cache'}", BUILD / "tare"]
    adapter_tool("make", source, adapter)
    titles = [f"{model}, {case} {options}".strip() for case, options, _ in JOBS]
    outputs, adapters = [], []
    for title, (case, options, _) in zip(titles, JOBS, strict=True):
        out = scratch / f"{model}-{case}{options}"
        command = [*tare, "quantize", source, "-o", out, *words(f"{CASES[case].tare} {options}", model), "--threads", 1]
        yield timed(title, command)
        outputs.append(out)
        adapters.append(Path(f"{out}-adapter") if options else adapter)
        if options:
            run(*tare, "convert", out, "--adapter", adapter, "-o", adapters[-1])

    pairs = [folder for pair in zip(outputs, adapters, strict=True) for folder in pair]
    lines = adapter_tool("kl", ",".join(map(str, TEXTS.values())), source, adapter, *pairs).output.splitlines()
    for title, (case, _, share), kl, line in zip(titles, JOBS, judge(source, *outputs), lines, strict=True):
        for text, adapted in zip(TEXTS, json.loads(line), strict=True):
            yield kl_row(f"{title}: KL on {text}, against release 0.1", kl[text], release[case]["kl"][text], share)
            yield kl_row(f"{title}: KL on {text} with an adapter, against without", adapted, kl[text], 1.2)
