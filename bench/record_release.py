"""Runs release 0.1's program with no options on one model, and keeps its figures in peer_figures.json."""

import argparse
import tempfile
from pathlib import Path

from cases import CASES, GROUP_SIZES, fetch, judge, processor, record, words
from harness import run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=GROUP_SIZES)
    parser.add_argument("program", type=Path, help="tare, built from commit c834268")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        source = fetch(args.model, Path(scratch))
        for case in ("INT4", "NVFP4"):
            out, options = Path(scratch) / case, words(CASES[case].tare, args.model)
            done = run(args.program, "quantize", source, "-o", out, *options, "--threads", 1)
            figures = {
                "command": " ".join(["tare quantize SOURCE -o OUT", *options, "--threads 1"]),
                "kl": judge(source, out)[0],
                "cpu_seconds": round(done.cpu_seconds),
                "processor": processor(),
            }
            record("release 0.1", args.model, case, figures)


if __name__ == "__main__":
    main()
