"""tare's GGUF files beside llama-quantize's: their KL, time and memory, and llama.cpp's own perplexity of them."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from accuracy import kl_row
from cases import CALIBRATION, KEEP_FREED_MEMORY, LENGTH, SAMPLES, TEXTS, fetch, quantize
from harness import BUILD, ROOT, SHARED, Row, peer, run

MIXES = ("Q4_K_M", "Q4_0", "IQ4_XS", "Q3_K_M", "Q2_K")
SIZED = ("Q4_K_M", "Q3_K_M")
OTHER_MIXES = (
    "Q3_K_S",
    "Q3_K_L",
    "IQ4_NL",
    "Q4_1",
    "Q4_K_S",
    "Q5_0",
    "Q5_1",
    "Q5_K_S",
    "Q5_K_M",
    "Q6_K",
    "Q8_0",
    "MXFP4",
    "BF16",
)


def tool(name: str) -> Path:
    return Path(os.environ["TARE_GGUF_ENGINES"], "bin", f"llama-{name}")


def only_file(folder: Path) -> Path:
    (file,) = folder.glob("*.gguf")
    return file


def without_data(source: Path, out: Path, mix: str) -> Path:
    run(BUILD / "tare", "quantize", source, "-o", out, "--algo", mix, "--layout", "gguf", "--calib", "none")
    return only_file(out)


def judge(source: Path, files: list[Path], *texts: str, samples: int = 16) -> dict[Path, dict[str, float]]:
    data = [word for name in texts for word in ("--data", TEXTS[name])]
    command = ["env", KEEP_FREED_MEMORY, sys.executable, SHARED / "tools" / "gguf_judge.py", source, *files, *data]
    lines = iter(run(*command, "--samples", samples).output.splitlines())
    return {file: {name: json.loads(next(lines))["kl"] for name in texts} for file in files}


def peer_files(source: Path, scratch: Path, imatrix: bool) -> dict[str, Path]:
    """They start from tare's F32 file, so both sides have the same tokenizer and chat template in their headers."""
    floats = without_data(source, scratch / "floats", "F32")
    options: list[object] = ["--imatrix", scratch / "imatrix.gguf"] if imatrix else []
    if imatrix:
        run(
            tool("imatrix"),
            "-m",
            floats,
            "-f",
            CALIBRATION,
            "-c",
            LENGTH,
            "--chunks",
            SAMPLES,
            "--no-ppl",
            "-o",
            options[1],
        )
    files = {mix: scratch / f"{mix}.gguf" for mix in MIXES}
    for mix, file in files.items():
        run(tool("quantize"), *options, floats, file, mix)
    return files


def size_row(name: str, ours: Path, theirs: Path) -> Row:
    own, other = ours.stat().st_size, theirs.stat().st_size
    return Row(f"{name}: bytes", f"{own:,}", f"{other:,}", other / own, 1)


def calibrated(model: str, scratch: Path) -> Iterator[Row]:
    source = fetch(model, scratch)
    theirs = peer_files(source, scratch, imatrix=True)
    for mix in MIXES:
        quantize(source, scratch / mix, "--algo", mix)
    for mix in SIZED:
        quantize(source, scratch / f"sized-{mix}", "--size", only_file(scratch / mix).stat().st_size)
    ours = {mix: only_file(scratch / mix) for mix in MIXES}
    sized = {mix: only_file(scratch / f"sized-{mix}") for mix in SIZED}
    kl = judge(source, [*theirs.values(), *ours.values(), *sized.values()], *TEXTS)
    for mix, file in ours.items():
        yield size_row(f"{model}, {mix}", file, theirs[mix])
        for text in TEXTS:
            yield kl_row(f"{model}, {mix}: KL on {text}", kl[file][text], kl[theirs[mix]][text], 0.7)
    for mix, file in sized.items():
        yield size_row(f"{model}, --size against tare's {mix}", file, ours[mix])
        for text in TEXTS:
            yield kl_row(f"{model}, --size against tare's {mix}: KL on {text}", kl[file][text], kl[ours[mix]][text])


def data_free(model: str, scratch: Path) -> Iterator[Row]:
    source = fetch(model, scratch)
    theirs = peer_files(source, scratch, imatrix=False)
    ours = {mix: without_data(source, scratch / mix, mix) for mix in MIXES}
    kl = judge(source, [*theirs.values(), *ours.values()], "wiki", samples=4)
    for mix, file in ours.items():
        yield kl_row(f"{model}, {mix} without data: KL on wiki", kl[file]["wiki"], kl[theirs[mix]]["wiki"])


def perplexity(model: str, scratch: Path) -> Iterator[Row]:
    source, mixes = fetch(model, scratch), (*MIXES, *OTHER_MIXES)
    files = [without_data(source, scratch / mix, mix) for mix in mixes]
    script = ROOT / "tests" / "oracles" / "gguf_perplexity.py"
    done = run(sys.executable, script, BUILD / "tare", source / "tokenizer.json", TEXTS["wiki"], 2, *files)
    for mix, line in zip(mixes, done.output.splitlines(), strict=True):
        theirs, ours = map(float, line.split())
        yield Row(
            f"{model}, {mix}: perplexity", f"{ours:.2f}", f"{theirs:.2f}", min(ours / theirs, theirs / ours), 0.99
        )


def speed(scratch: Path) -> Iterator[Row]:
    """Four layers of Llama 3 8B's shape, with its embedding and head. Needs 11 GB in TMPDIR."""
    source, out = scratch / "source", scratch / "out"
    peer("llama_shards.py", source, 4, 14336, 128256)
    floats = without_data(source, scratch / "floats", "BF16")
    threads = len(os.sched_getaffinity(0))
    for mix in MIXES:
        ours = run(BUILD / "tare", "quantize", source, "-o", out, "--algo", mix, "--calib", "none")
        shutil.rmtree(out)
        theirs = run(tool("quantize"), floats, scratch / "theirs.gguf", mix, threads)
        name = f"{mix} without data"
        yield Row(name, f"{ours.seconds:.1f} s", f"{theirs.seconds:.1f} s", theirs.seconds / ours.seconds, 2)
        yield Row(f"{name}, peak memory", f"{ours.peak_megabytes:.0f} MB", "300 MB", 300 / ours.peak_megabytes, 1)
