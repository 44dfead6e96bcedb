"""tidy.py BUILD RECORDS: runs clang-tidy on each translation unit that has not already passed as it is now.

A unit is most often a whole folder, which the build compiles as one (see cmake/folders.cmake).

A pass is recorded as an empty file in RECORDS, named by a hash of all that decides the result. No path of the checkout
goes into the hash, so a fresh clone checks only what differs from the clones before it.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Unit:
    source: Path
    folder: Path
    command: list[str]

    def output_of(self, *options: str) -> str:
        """Runs the unit's compiler with these options in place of its output file."""
        at = self.command.index("-o")
        command = [*self.command[:at], *self.command[at + 2 :], *options]
        return subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=True).stdout

    def own_files(self) -> list[Path]:
        """The source and every header of tare's that it reaches."""
        rule = self.output_of("-MM").replace("\\\n", " ").replace("'", "\\'")
        return [self.folder / name for name in shlex.split(rule)[1:]]

    def fingerprint(self) -> str:
        settings = [folder / ".clang-tidy" for folder in self.source.parents if folder.is_relative_to(ROOT)]
        files = [Path(__file__), *filter(Path.exists, settings), *self.own_files()]
        # The compiler's path holds the hash of environment.yml, which stands for clang-tidy and the libraries.
        words = [word.replace(str(ROOT), "") for word in self.command]
        words += [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
        return hashlib.sha256(json.dumps(words).encode()).hexdigest()


def check(unit: Unit, build: Path, records: Path) -> str:
    """Returns "unchanged", "passed" or "failed"."""
    try:
        record = records / unit.fingerprint()
    except subprocess.CalledProcessError:
        return "failed"  # The compiler has said why.
    if record.exists():
        return "unchanged"
    # clang has no omp.h of its own here, so it falls back on GCC's.
    gcc_headers = unit.output_of("-print-file-name=include").strip()
    command = ["clang-tidy", "--quiet", f"-p={build}", f"--extra-arg=-idirafter{gcc_headers}", str(unit.source)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
        return "failed"
    if record.name == unit.fingerprint():  # Not edited meanwhile.
        record.touch()
    return "passed"


def main(build: Path, records: Path) -> int:
    entries = json.loads((build / "compile_commands.json").read_text())
    units = [Unit(Path(entry["file"]), Path(entry["directory"]), shlex.split(entry["command"])) for entry in entries]
    records.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, build, records), units))
    print("clang-tidy:", ", ".join(f"{results.count(kind)} {kind}" for kind in ("unchanged", "passed", "failed")))
    return int("failed" in results)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
