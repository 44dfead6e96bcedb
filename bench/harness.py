"""Runs tare and its peers as separate processes, and sets their figures side by side."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "release"
SHARED = ROOT.parent / "shared"


@dataclass
class Run:
    output: str
    seconds: float
    peak_megabytes: float
    cpu_seconds: float


@dataclass
class Row:
    """`ratio` is above 1 where tare is ahead."""

    name: str
    tare: str
    peer: str
    ratio: float
    target: float


def run(*command: object) -> Run:
    """This process imports nothing large, since a child's peak memory starts from its parent's."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode != 0:
            sys.exit(f"{' '.join(words)} exited with {child.returncode}:\n{errors.read()}")
        return Run(output.read(), seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def peer(script: str, *arguments: object) -> Run:
    return run(sys.executable, ROOT / "bench" / "peers" / script, *arguments)


def printed_seconds(done: Run) -> float:
    return float(done.output.split()[-1])
