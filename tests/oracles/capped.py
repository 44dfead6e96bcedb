"""Runs a program under caps on its memory and processor time, and measures its peak."""

import os
import resource
import subprocess
import sys
from typing import NamedTuple


class Outcome(NamedTuple):
    status: int
    errors: str
    peak: int  # Resident bytes.


def run_capped(*command, seconds=20, memory=4 << 30):
    """A child's peak starts at its parent's size, so a small Python, which runs this file, stands between."""
    words = [str(word) for word in (sys.executable, "-S", __file__, seconds, memory, *command)]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=True)
    status, peak = map(int, done.stdout.split())
    return Outcome(status, done.stderr, peak)


def main(seconds, memory, *command):
    # Processor time does not depend on what else the machine is doing. The timeout is for a program that only waits.
    resource.setrlimit(resource.RLIMIT_CPU, (int(seconds),) * 2)
    resource.setrlimit(resource.RLIMIT_DATA, (int(memory),) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # Their buffers count as data.
    done = subprocess.run(command, stdout=subprocess.DEVNULL, env=environment, timeout=20 * int(seconds))
    print(done.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)


if __name__ == "__main__":
    main(*sys.argv[1:])
