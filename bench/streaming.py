"""Jobs that need no data, and verification, against copying and reading the same files."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import BUILD, Row, Run, peer, run

JOBS = {"FP8_BLOCK_SCALES": [], "W4A16_MXFP4": ["--method", "max"]}
ROUNDS = 3


def from_disk(folder: Path, *command: object) -> Run:
    """Runs a command with none of the folder's files in the page cache, and nothing left to write."""
    os.sync()
    for file in folder.iterdir():
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return run(*command)


def in_turn(*sides: Callable[[], Run]) -> list[Run]:
    """Each side's median run."""
    rounds = [[side() for side in sides] for _ in range(ROUNDS)]
    return [sorted(runs, key=lambda done: done.seconds)[ROUNDS // 2] for runs in zip(*rounds, strict=True)]


def data_free(scratch: Path) -> Iterator[Row]:
    """Needs 17 GB in TMPDIR."""
    large, small, out = scratch / "large", scratch / "small", scratch / "out"
    peer("llama_shards.py", large, 22)
    peer("llama_shards.py", small, 2)
    gigabytes = sum(file.stat().st_size for file in large.iterdir()) / 1e9

    def fresh(source: Path, *command: object) -> Run:
        shutil.rmtree(out, ignore_errors=True)
        return from_disk(source, *command)

    def job(source: Path, algo: str) -> Run:
        return fresh(source, BUILD / "tare", "quantize", source, "-o", out, "--algo", algo, *JOBS[algo])

    copy = ("sh", "-c", 'cp -r --reflink=never "$0" "$1" && sync', large, out)
    for algo in JOBS:
        theirs, ours = in_turn(partial(fresh, large, *copy), partial(job, large, algo))
        name = f"{algo} on {gigabytes:.1f} GB"
        yield Row(
            f"{name}, against cp", f"{ours.seconds:.1f} s", f"{theirs.seconds:.1f} s", theirs.seconds / ours.seconds, 1
        )
        cat = ("sh", "-c", 'cat "$0"/* > /dev/null', out)
        read, checked = in_turn(partial(from_disk, out, *cat), partial(from_disk, out, BUILD / "tare", "verify", out))
        yield Row(
            f"{name}, verify against cat",
            f"{checked.seconds:.1f} s",
            f"{read.seconds:.1f} s",
            read.seconds / checked.seconds,
            0.5,
        )
        peak, tenth = ours.peak_megabytes, job(small, algo).peak_megabytes
        yield Row(f"{name}, peak memory against its limit", f"{peak:.0f} MB", "300 MB", 300 / peak, 1)
        yield Row(f"{name}, peak memory against a tenth of it", f"{peak:.0f} MB", f"{tenth:.0f} MB", tenth / peak, 0.8)
